//! Real parts for tests: a throw-away PostgreSQL server on loopback, and a proxy that cuts its connections. Also the
//! attributes by which a test says what it needs of the machine.

mod places;
mod postgres;
mod proxy;

pub use penstock_testing_macros::{needs, suite_needs};
pub use places::{cloudevents_sdks, jq, program, shared};
pub use postgres::{Database, Postgres};
pub use proxy::{Cut, Proxy};
