//! Several teams on one server, and the audit log.

mod audit;
mod audited_routes;
mod events;
mod flows;
mod grants;
mod postgres;
mod rig;
mod routes;
mod runners;
mod sharing;
mod turns;
mod views;
