//! This node as one command sees it: its settings, pools and devices.

use crate::acquire::Request;
use crate::device::{DeviceError, Source};
use crate::model::node::Node;
use crate::pool::{Hold, PoolError, Pools, Side};
use crate::settings::{Settings, Trust};
use std::time::Duration;

const USERS_SCAN_LIMIT: Duration = Duration::from_secs(1);

pub struct Host {
    pub settings: Settings,
    pub trust: Trust,
    pub pools: Pools,
}

impl Host {
    pub fn new(settings: Settings, trust: Trust) -> Host {
        let pools = Pools::new(&settings.node, &settings.job_pool, &settings.pool);
        Host { settings, trust, pools }
    }

    /// The node, unless `request` has no use for it.
    pub fn devices_for(&self, request: &Request) -> Result<Node, DeviceError> {
        if request.is_for_nothing() { Ok(Node::default()) } else { self.devices(Side::Users).load() }
    }

    /// Root reads the users' pool only for so long: anybody can flood it.
    pub fn users_holds_that_delay_jobs(&self) -> Result<Vec<Hold>, PoolError> {
        let mut holds = self.pools.scan(Side::Users, Some(USERS_SCAN_LIMIT))?.holds;
        holds.retain(|hold| !self.settings.scheduler_only || hold.record.holder.is_scheduled());
        Ok(holds)
    }

    /// Where to learn of the devices. The answer is cached in the caller's own pool.
    pub fn devices(&self, side: Side) -> Source {
        if self.settings.simulate.is_none() {
            // Without a pool the probe just runs each time; whoever needs the pool reports it.
            let _: Result<_, PoolError> = self.pools.writable(side);
        }
        self.source(side)
    }

    /// As `devices`, without making the pool.
    pub fn source(&self, side: Side) -> Source {
        let settings = &self.settings;
        Source {
            node: settings.node.clone(),
            simulate: settings.simulate.clone(),
            nvml_library: settings.nvml_library.clone(),
            cache_dir: if side == Side::Jobs { &settings.job_pool } else { &settings.pool }.clone(),
            timeout: settings.probe_timeout,
        }
    }
}
