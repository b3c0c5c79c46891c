//! The flags of the commands that manage tokens and read the audit log.

use clap::Subcommand;
use penstock::Role;

use super::instances::not_empty;

#[derive(Subcommand)]
pub enum Token {
    /// Make a token, and print its secret this once
    Create {
        /// By which it is listed and revoked [default: the role and a random suffix]
        name: Option<String>,
        /// read; run, which also starts and commands instances; deploy, which also deploys and mends; admin; or runner, which only serves pools
        #[arg(long)]
        role: Role,
        /// A pool that a runner's token may serve; it can be given several times
        #[arg(long, value_name = "POOL", value_delimiter = ',')]
        pool: Vec<String>,
        /// Confine it to this namespace; it can be given several times [default: those of the token that makes it]
        #[arg(long, value_name = "NAMESPACE", value_delimiter = ',', value_parser = not_empty)]
        namespace: Vec<String>,
        /// When it stops working: a duration such as 90d, a date or a time [default: never]
        #[arg(long, value_name = "DURATION|TIME")]
        expires: Option<String>,
    },
    /// Print the admin token that `serve` saved on this machine
    Show {
        /// Print a link that signs in to the console with it
        #[arg(long)]
        link: bool,
    },
    /// List the tokens
    List,
    /// Make a token stop working
    Revoke { name: String },
}

#[derive(clap::Args)]
pub struct Audit {
    /// Only by the token with this name, or by oidc:NAME, hook:NAME or local
    #[arg(long, value_name = "NAME", value_parser = not_empty)]
    pub actor: Option<String>,
    /// Only this kind of change, such as cancel, deploy or token.create
    #[arg(long, value_parser = not_empty)]
    pub action: Option<String>,
    /// Only to the instance, event or operation with this id, or to whatever has this name
    #[arg(long, value_name = "ID|NAME", value_parser = not_empty)]
    pub target: Option<String>,
    /// Only to namespace/name and its instances
    #[arg(long, value_parser = not_empty)]
    pub flow: Option<String>,
    /// Only within this namespace, or these with commas between them
    #[arg(long, value_parser = not_empty)]
    pub namespace: Option<String>,
    /// Only from this time on: 2026-01-31T09:00:00Z, a date in UTC, or a duration ago such as 2h
    #[arg(long, value_name = "TIME", value_parser = not_empty)]
    pub after: Option<String>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = not_empty)]
    pub before: Option<String>,
    /// The most to list, up to 1000
    #[arg(long, default_value_t = 100)]
    pub limit: usize,
    /// Go on from where another list ended
    #[arg(long)]
    pub cursor: Option<String>,
}
