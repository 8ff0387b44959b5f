//! Rate limits, for each caller. The store counts, so that they hold across replicas.

use mcp_ferrule::{Caller, Error};

use super::access::Grant;
use crate::{Gateway, Source, config::Config};

impl Gateway {
    /// Counts a call against the limit of `source`, or else the general one. If it is over, this gives its refusal.
    pub(crate) async fn over_rate(
        &self,
        config: &Config,
        source: Option<&Source>,
        caller: &Caller,
    ) -> Result<Option<Error>, Error> {
        let (scope, limit) = match source {
            Some(source) => (source.backend.identity.as_str(), source.traits.calls_per_minute),
            None => {
                ("", config.policy.grant.as_ref().and_then(Grant::calls_per_minute).or(config.rules.calls_per_minute))
            }
        };
        let Some(limit) = limit.filter(|_| self.is_guarded()) else { return Ok(None) };
        let key = format!("{limit} {scope} {}", self.owner(caller));
        Ok(Box::pin(self.0.audit.store().count_call(&key, limit)).await?.map(|wait| {
            let seconds = wait.as_secs() + 1;
            Error::rate_limited(
                format!("Not run: the rate limit of {limit} calls a minute is reached. Try again in {seconds} s."),
                wait,
            )
        }))
    }
}
