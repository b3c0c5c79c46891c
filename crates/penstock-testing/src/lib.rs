//! Real parts for tests: a throw-away PostgreSQL server on loopback, and a proxy that cuts its connections.

mod postgres;
mod proxy;

pub use postgres::{Database, Postgres};
pub use proxy::{Cut, Proxy};
