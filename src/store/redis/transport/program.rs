//! The Lua, as an `EVALSHA` script or as a function library.

use redis::Cmd;

use crate::{
    config::Scripting,
    store::redis::{script, wire},
};

pub(super) struct Program {
    scripting: Scripting,
    source: String,
    /// The script's SHA-1, or the function's name.
    name: String,
}

impl Program {
    pub(super) fn new(scripting: Scripting) -> Self {
        let digest = |text: &str| sha1_smol::Sha1::from(text).digest().to_string();
        let body = script::BODY;
        match scripting {
            Scripting::Eval => {
                let source = format!("{body}\nreturn run(KEYS, ARGV)\n");
                Self { scripting, name: digest(&source), source }
            }
            Scripting::Function => {
                // Named after its text, so that two releases share a Redis and each calls its own.
                let name = format!("weirgate_{}", &digest(body)[..16]);
                let source = format!("#!lua name={name}\n{body}\nredis.register_function('{name}', run)\n");
                Self { scripting, name, source }
            }
        }
    }

    pub(super) fn invoke(&self, call: &wire::Call) -> Cmd {
        let mut command = redis::cmd(match self.scripting {
            Scripting::Eval => "EVALSHA",
            Scripting::Function => "FCALL",
        });
        command.arg(&self.name);
        call.append_to(&mut command);
        command
    }

    /// Loads it on one node. Neither kind spreads between primaries.
    pub(super) fn install(&self) -> Cmd {
        let mut command = Cmd::new();
        match self.scripting {
            Scripting::Eval => command.arg("SCRIPT").arg("LOAD"),
            Scripting::Function => command.arg("FUNCTION").arg("LOAD").arg("REPLACE"),
        };
        command.arg(&self.source);
        command
    }
}
