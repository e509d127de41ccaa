//! Who is in the cluster. A node's id is its port, so no address but loopback can be named.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;

use crate::application::NodeId;

#[derive(Clone, Copy)]
pub struct Members {
    pub own: NodeId,
    /// In ascending order, so that it is the same on every node.
    pub all: [NodeId; 3],
}

impl Members {
    /// Takes the node's own port first.
    pub fn parse(ports: [&OsStr; 3]) -> Result<Self, String> {
        let mut all = [0; 3];
        for (id, text) in all.iter_mut().zip(ports) {
            let port = text.to_str().and_then(|text| text.parse::<NonZeroU16>().ok());
            let port = port.ok_or_else(|| format!("{text:?} is not a port from 1 to 65535"))?;
            *id = port.get().into();
        }
        let own = all[0];
        all.sort_unstable();
        if all[0] == all[1] || all[1] == all[2] {
            return Err("the three ports must differ".to_owned());
        }
        Ok(Self { own, all })
    }

    /// Such as `7001-7002-7003`.
    pub fn cluster_name(&self) -> String {
        self.all.map(|id| id.to_string()).join("-")
    }
}

pub fn address(id: NodeId) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, id as u16).into()
}
