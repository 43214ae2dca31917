//! Who may use Riffle, on any of its ports.

use std::net::SocketAddr;

use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;

use crate::error::fail;
use crate::settings::keys;
use crate::{Result, Settings};

pub(crate) struct Users {
    /// Hashed, so that comparing takes the same time whatever a secret's length.
    secrets: Vec<(String, Digest)>,
    admins: Vec<String>,
    pub allows_anonymous: bool,
}

/// Someone who has been let in.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    /// Nothing when authentication is off.
    pub name: Option<String>,
    pub is_admin: bool,
}

impl Users {
    pub fn new(settings: &Settings) -> Result<Self> {
        let mut secrets: Vec<(String, Digest)> = Vec::new();
        for (user, secret) in settings.family(keys::AUTH_TOKEN) {
            let hashed = digest(&SHA256, secret.as_bytes());
            if secret.is_empty() {
                fail!(Settings, "riffle.auth.token.{user} is empty");
            }
            if let Some((other, _)) = secrets.iter().find(|(_, other)| other.as_ref() == hashed.as_ref()) {
                fail!(Settings, "users {other} and {user} have the same secret, so a token could not tell them apart");
            }
            secrets.push((user.to_owned(), hashed));
        }
        let admins = settings.text(keys::AUTH_ADMINS).unwrap_or_default().split(',').map(str::trim);
        let admins: Vec<String> = admins.filter(|name| !name.is_empty()).map(str::to_owned).collect();
        if let Some(stranger) = admins.iter().find(|admin| !secrets.iter().any(|(user, _)| user == *admin)) {
            fail!(Settings, "{} names {stranger}, who has no riffle.auth.token.{stranger}", keys::AUTH_ADMINS);
        }
        Ok(Self { secrets, admins, allows_anonymous: settings.flag(keys::ALLOW_ANONYMOUS) })
    }

    pub fn are_checked(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// A Bearer token comes with no name.
    pub fn authenticate(&self, name: Option<&str>, secret: &str) -> Option<Caller> {
        let offered = digest(&SHA256, secret.as_bytes());
        let matching = self.secrets.iter().filter(|(_, known)| known.as_ref().ct_eq(offered.as_ref()).into());
        #[expect(clippy::double_ended_iterator_last, reason = "stopping at a match would show in the time taken")]
        let (user, _) = matching.last().filter(|(user, _)| name.is_none_or(|name| name == user))?;
        Some(Caller { name: Some(user.clone()), is_admin: self.admins.contains(user) })
    }

    pub fn check_address(&self, address: SocketAddr) -> Result<()> {
        if !address.ip().is_loopback() && !self.are_checked() && !self.allows_anonymous {
            fail!(
                Settings,
                "{address} is not a loopback address, and anyone who reached it could read the shards; \
                 set riffle.auth.token.USER, or {}=true",
                keys::ALLOW_ANONYMOUS
            );
        }
        Ok(())
    }
}

impl Caller {
    pub const ANYONE: Self = Self { name: None, is_admin: true };

    pub fn may_touch(&self, owner: Option<&String>) -> bool {
        self.is_admin || self.name.as_ref() == owner
    }

    pub fn check_admin(&self) -> Result<()> {
        if !self.is_admin {
            fail!(Forbidden, "only a user in {} may do this", keys::AUTH_ADMINS);
        }
        Ok(())
    }
}
