//! The promises of [`penstock_store::Store`], and what only one of the stores promises.
//!
//! Each subject's tests take any empty store, and are listed at its end with `contract!`.

/// Runs each of the named functions on every store.
macro_rules! contract {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[tokio::test]
            async fn sqlite() {
                let (_directory, store) = crate::sqlite::fresh().await;
                super::$case(&store).await;
            }

            #[cfg(feature = "postgres")]
            #[penstock_testing::needs(postgres)]
            #[tokio::test]
            async fn postgres() {
                let (_database, store) = crate::postgres::fresh().await;
                super::$case(&store).await;
            }
        }
    )*};
}

mod catalog;
mod checkpoints;
mod commands;
mod delegation;
#[cfg(feature = "postgres")]
mod differential;
mod events;
mod history;
mod leases;
mod levels;
mod limits;
mod listing;
mod pending_commands;
#[cfg(feature = "postgres")]
mod postgres;
mod pruning;
mod purge;
mod queue;
mod random;
mod sqlite;
mod starts;
mod support;
mod timers;
mod tokens;
mod transactions;
