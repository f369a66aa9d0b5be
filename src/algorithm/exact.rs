//! Multiply-divide without rounding error.

/// Quotients stop here (about 1,100 years in milliseconds), where Lua's doubles are still exact.
pub(super) const MAX_QUOTIENT: i64 = 1 << 45;

/// The quotient and remainder of `a * b / divisor`, for `a, b >= 0` and `divisor > 0`.
pub(super) fn mul_div(a: i64, b: i64, divisor: i64) -> (i64, i64) {
    let (quotient, remainder) = match a.checked_mul(b) {
        Some(product) => (product / divisor, product % divisor),
        None => {
            let (product, divisor) = (i128::from(a) * i128::from(b), i128::from(divisor));
            (i64::try_from(product / divisor).unwrap_or(i64::MAX), (product % divisor) as i64)
        }
    };
    if quotient >= MAX_QUOTIENT { (MAX_QUOTIENT, 0) } else { (quotient, remainder) }
}

/// `(a * b - less) / divisor`, rounded up.
pub(super) fn mul_div_up(a: i64, b: i64, less: i64, divisor: i64) -> i64 {
    let (quotient, remainder) = mul_div(a, b, divisor);
    quotient - (less - remainder).div_euclid(divisor)
}
