//! The one way out for HTTP. Every request passes the policy here, and so does every address that it connects to.

use std::net::SocketAddr;
use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use penstock_flow::expr::bounds::too_large;
use penstock_flow::{Fault, Standard};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Request, Response};
use tokio::sync::OnceCell;

use crate::actions::with_causes;
use crate::net::buffers::Buffers;
use crate::net::clients;
use crate::net::content_encoding::{UnpackError, unpack};
use crate::net::reach::{Reach, Refusal};

pub(crate) struct Transport {
    reach: Arc<Reach>,
    proxies: Matcher,
    /// Each is made on first use, because reading the system's certificates takes a while.
    direct: OnceCell<reqwest::Client>,
    proxied: OnceCell<reqwest::Client>,
    max_reply: usize,
    buffers: Buffers,
}

/// Why the body of a reply is of no use.
pub(super) struct Unread {
    pub problem: String,
    /// The connection failed before its end.
    pub is_cut_off: bool,
}

/// The client connects only to what this gives, so a name cannot change its address after the check.
struct Resolver(Arc<Reach>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let reach = self.0.clone();
        Box::pin(async move {
            let mut found: Vec<SocketAddr> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            let mut refusal = None;
            found.retain(|it| reach.check_resolved(name.as_str(), it.ip()).map_err(|it| refusal = Some(it)).is_ok());
            match refusal {
                Some(refusal) if found.is_empty() => Err(refusal.into()),
                _ => Ok(Box::new(found.into_iter()) as Addrs),
            }
        })
    }
}

/// Names the origin and not the whole URL, which may hold a secret.
fn failure(error: &(dyn std::error::Error + 'static), origin: &str) -> Fault {
    match std::iter::successors(Some(error), |error| error.source()).find_map(|it| it.downcast_ref::<Refusal>()) {
        Some(refusal) => Standard::Authorization.fault(format!("{origin}: {refusal}")),
        None => Standard::Communication.fault(format!("{origin}: {}", with_causes(error))),
    }
}

impl Transport {
    pub fn new(reach: Reach, max_reply: usize, buffers: Buffers) -> Self {
        let (direct, proxied) = Default::default();
        Self { reach: reach.into(), proxies: Matcher::from_system(), direct, proxied, max_reply, buffers }
    }

    pub async fn client(&self, is_proxied: bool) -> Result<&reqwest::Client, Fault> {
        let direct =
            async || Ok(clients::builder().await?.no_proxy().dns_resolver(Resolver(self.reach.clone())).build()?);
        let client = match is_proxied {
            true => self.proxied.get_or_try_init(clients::http_client).await,
            false => self.direct.get_or_try_init(direct).await,
        };
        client.map_err(|error| failure(&*error, "the client"))
    }

    pub async fn send(&self, request: Request) -> Result<Response, Fault> {
        let (url, origin) = (request.url(), request.url().origin().ascii_serialization());
        let is_proxied = origin.parse().is_ok_and(|uri| self.proxies.intercept(&uri).is_some());
        self.reach.check_url(url, is_proxied).map_err(|refusal| failure(&refusal, &origin))?;
        self.client(is_proxied).await?.execute(request).await.map_err(|error| failure(&error.without_url(), &origin))
    }

    pub(super) async fn read(&self, response: &mut Response) -> Result<Vec<u8>, Unread> {
        let origin = response.url().origin().ascii_serialization();
        let unread = |problem: String, is_cut_off| Unread { problem: format!("{origin}: {problem}"), is_cut_off };
        let past_limit = || unread(format!("the reply is {}", too_large("http_reply", self.max_reply)), false);
        let (mut body, mut room) = (Vec::new(), self.buffers.room());
        while let Some(chunk) =
            response.chunk().await.map_err(|error| unread(with_causes(&error.without_url()), true))?
        {
            if body.len() + chunk.len() > self.max_reply {
                return Err(past_limit());
            }
            room.grow_to(body.len() + chunk.len()).await;
            body.extend_from_slice(&chunk);
        }
        unpack(response.headers(), body, self.max_reply, &mut room).await.map_err(|error| match error {
            UnpackError::TooLarge => past_limit(),
            other => unread(format!("cannot read the reply: {other}"), false),
        })
    }
}
