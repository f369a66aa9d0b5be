//! Leases and stock.

use super::*;

#[tokio::test]
async fn a_lease_is_its_owners_until_it_expires() {
    for bench in Bench::both().await {
        let lock = take("k", &Rule::concurrency(1, 1000), 1);
        let timeline = [
            (0, Verb::Take, 1, true),
            (10, Verb::Refund, 2, false),
            (20, Verb::Renew, 2, false),
            (30, Verb::Take, 2, false),
            (900, Verb::Renew, 1, true),
            (1899, Verb::Take, 2, false),
            (1900, Verb::Renew, 1, false),
            (1900, Verb::Take, 2, true),
            (1901, Verb::Refund, 1, false),
            (1902, Verb::Take, 3, false),
            (1903, Verb::Refund, 2, false),
            (1904, Verb::Take, 3, true),
        ];
        for (at, verb, owner, fits) in timeline {
            // Owners that differ only past the 14 digits that Lua prints.
            let reading = bench.step(at, lock.follow_up(verb, 1, (1 << 52) - owner)).await;
            assert_eq!(reading.fits, fits, "{} at {at}", bench.name);
        }
    }
}

#[tokio::test]
async fn stock_is_sold_once_and_logged() {
    for bench in Bench::both().await {
        let buy = |cost, reference: &str| Step { reference: Some(reference.into()), ..take("k", &Rule::stock(), cost) };
        let key = buy(1, "").key;
        let ask = async |at, command| bench.command(at, Command::Stock(key.clone(), command)).await;
        assert_eq!(bench.step(0, buy(1, "early")).await.usage.carry, 0);
        assert_eq!(ask(0, StockCommand::Read).await, list![0_i64, Reply::Nil, list![]]);

        ask(1, StockCommand::Set { amount: 5 }).await;
        let first = bench.step(2, buy(2, "a")).await;
        let second = bench.step(3, buy(3, "b")).await;
        let sold_out = bench.step(4, buy(1, "c")).await;
        assert_eq!((first.fits, second.fits, sold_out.fits, sold_out.usage.carry), (true, true, false, 1));
        bench.step(5, buy(2, "").follow_up(Verb::Refund, 2, first.usage.ends)).await;
        assert_eq!(
            ask(6, StockCommand::Read).await,
            list![0_i64, 2_i64, list![list![T0 + 3, 3_i64, "b"]]],
            "{}",
            bench.name
        );

        let add = |amount| StockCommand::Add { amount, marker: Some(key.child("once")) };
        for (amount, status) in [(200, stock_status::DONE), (200, stock_status::REPEATED), (7, stock_status::CONFLICT)]
        {
            assert_eq!(ask(7, add(amount)).await.list()[..2], [status.into(), 202_i64.into()], "{}", bench.name);
        }
        for number in 0..120 {
            bench.step(8, buy(1, &number.to_string())).await;
        }
        // An operator who stops the sale means it: a late refund does not reopen it.
        ask(9, StockCommand::Set { amount: 0 }).await;
        bench.step(10, buy(3, "").follow_up(Verb::Refund, 3, second.usage.ends)).await;
        let report = ask(11, StockCommand::Read).await;
        let log = report.item(2).list();
        assert_eq!(
            (report.item(1).number(), log.len(), log[0].item(2).text()),
            (Some(0), 100, Some("119")),
            "{}",
            bench.name
        );
    }
}
