//! How NVIDIA's cards are connected to each other.

use super::{pairs, parallel, score, table};
use crate::model::node::{Device, ids::pci_address};
use nvml_wrapper::enum_wrappers::device::{P2pCapabilitiesIndex, P2pStatus, TopologyLevel};
use nvml_wrapper::{Device as Card, Nvml};
use std::collections::HashMap;

/// Twice what any card has today. Numbers that a card lacks fail at once.
const MOST_LINKS: u32 = 36;

struct Wired<'a> {
    card: Card<'a>,
    index: u32,
    /// Where each active NVLink leads: a card's index, or `None` for a switch or a CPU.
    ends: Vec<Option<u32>>,
}

/// Zero for MIG instances, which cannot reach other devices, and for cards that are offline.
pub fn links(nvml: &Nvml, devices: &[Device]) -> Vec<Vec<u16>> {
    let wired = wiring(nvml, devices);
    let both = |&(a, b): &(usize, usize)| Some(((a, b), wired[a].as_ref()?, wired[b].as_ref()?));
    let asked: Vec<_> = pairs(devices.len()).filter_map(|pair| both(&pair)).collect();
    let score = |a, b| pcie_score(nvml, a, b) + nvlinks_between(a, b) as u16 * score::DIRECT_LINK;
    let scores = HashMap::<_, _>::from_iter(parallel::map(&asked, |&(pair, a, b)| (pair, score(a, b))));
    table(devices.len(), |a, b| scores.get(&(a, b)).copied().unwrap_or(0))
}

fn wiring<'a>(nvml: &'a Nvml, devices: &[Device]) -> Vec<Option<Wired<'a>>> {
    let open = |device: &Device| {
        let has_peers = !device.offline && device.mig_parent.is_none() && devices.len() > 1;
        let card = has_peers.then(|| nvml.device_by_index(device.index).ok())??;
        Some(Wired { card, index: device.index, ends: Vec::new() })
    };
    let mut wired = parallel::map(devices, open);
    let card_at =
        |address| devices.iter().find(|other| other.pci.as_deref().and_then(pci_address) == Some(address));
    let far_end = |&(wired, number): &(&Wired, u32)| {
        let link = wired.card.link_wrapper_for(number);
        let peer = || Some(card_at(pci_address(&link.remote_pci_info().ok()?.bus_id)?)?.index);
        link.is_active().unwrap_or(false).then(peer)
    };
    let links: Vec<_> =
        wired.iter().flatten().flat_map(|it| (0..MOST_LINKS).map(move |link| (it, link))).collect();
    let ends = parallel::map(&links, far_end);
    for (wired, ends) in wired.iter_mut().flatten().zip(ends.chunks(MOST_LINKS as usize)) {
        wired.ends = ends.iter().flatten().copied().collect();
    }
    wired
}

fn nvlinks_between(a: &Wired, b: &Wired) -> usize {
    let count = |from: &Wired, to| from.ends.iter().filter(|&&end| end == to).count();
    let (direct, switched) = (count(a, Some(b.index)), count(a, None).min(count(b, None)));
    // Links that lead elsewhere count only if they meet.
    let meet = || matches!(a.card.p2p_status(&b.card, P2pCapabilitiesIndex::NvLink), Ok(P2pStatus::Ok));
    if direct == 0 && switched > 0 && meet() { switched } else { direct }
}

fn pcie_score(nvml: &Nvml, a: &Wired, b: &Wired) -> u16 {
    match nvml.device_by_index(b.index).and_then(|other| a.card.topology_common_ancestor(other)) {
        Ok(TopologyLevel::Internal) => score::SAME_BOARD,
        Ok(TopologyLevel::Single) => score::ONE_SWITCH,
        Ok(TopologyLevel::Multiple) => score::SEVERAL_SWITCHES,
        Ok(TopologyLevel::HostBridge) => score::SAME_HOST_BRIDGE,
        Ok(TopologyLevel::Node) => score::SAME_NUMA_NODE,
        Ok(TopologyLevel::System) | Err(_) => score::OTHER_NUMA_NODE,
    }
}
