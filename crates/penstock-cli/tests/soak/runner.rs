//! A runner on the Python SDK, for the pool `calls`. Its function `get` calls an `endpoint` with the idempotency key.

use std::process::Command;

use crate::support::{Sandbox, root};

const PROGRAM: &str = r#"
import json, sys
from urllib.request import Request, urlopen
from penstock import Runner

def get(input, task):
    reply = urlopen(Request(input["endpoint"], headers={"idempotency-key": task.idempotency_key}))
    return json.loads(reply.read() or "null")

runner = Runner(sys.argv[1:], pool="calls")
runner.function(get)
runner.run()"#;

pub fn command(sandbox: &Sandbox, hosts: &[String], token: &str) -> Command {
    let mut command = Command::new("python3");
    command.args(["-B", "-c", PROGRAM]).args(hosts).current_dir(sandbox.path(""));
    command.env("PYTHONPATH", root().join("sdk/python/src")).env("PATH", std::env::var_os("PATH").unwrap());
    command.env("PENSTOCK_TOKEN", token);
    command
}
