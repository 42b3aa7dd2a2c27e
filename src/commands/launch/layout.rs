//! How the processes of a cluster fit on the devices of one hold. Pure.

use super::LaunchError;
use crate::model::request::{Count, Request};
use crate::model::{memory, node::Node, share::Share};

/// Ranks form groups, and the ranks of a group share the same devices.
pub struct Layout {
    pub ranks: usize,
    groups: usize,
    /// What the whole cluster asks for.
    pub request: Request,
    /// What one rank gets of the hold's share of a device.
    pub part: Share,
}

impl Layout {
    /// Puts `ranks` processes that each want `each` on as few devices as hold them all.
    pub fn new(ranks: u32, each: Request, node: &Node) -> Result<Layout, LaunchError> {
        let candidates = each.candidates(node, Vec::new(), &[]).unwrap_or_default();
        let on_largest = candidates.iter().map(|&at| each.share_on(&node.devices[at]).per_device()).max();
        let groups = ranks.div_ceil(on_largest.unwrap_or(each.share.per_device()));
        let largest_group = ranks.div_ceil(groups);
        let count = match each.count {
            Count::Exactly(count) => Count::Exactly(count.saturating_mul(groups as usize)),
            Count::All if groups == 1 => Count::All,
            Count::All => return Err(LaunchError::AllForEach(ranks)),
        };
        Ok(Layout {
            ranks: ranks as usize,
            groups: groups as usize,
            request: Request {
                count,
                share: if each.memory.is_some() { each.share } else { each.share.times(largest_group)? },
                memory: each
                    .memory
                    .map(|bytes| (memory::in_mib(bytes) * u64::from(largest_group)).saturating_mul(1 << 20)),
                is_for_several_processes: largest_group > 1,
                ..each
            },
            part: Share::new(1, largest_group)?,
        })
    }

    /// The devices of `rank`, out of those that were granted.
    pub fn devices_of<'a>(&self, rank: usize, granted: &'a [usize]) -> &'a [usize] {
        let each = granted.len() / self.groups;
        &granted[rank * self.groups / self.ranks * each..][..each]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::share::Load;

    proptest::proptest! {
        #[test]
        fn every_rank_has_its_share_on_the_fewest_devices(
            ranks in 1..=256u32, each in 1..4usize, numerator in 1..20u32, rest in 0..60u32,
        ) {
            let share = Share::new(numerator, numerator + rest).unwrap();
            let layout = Layout::new(ranks, Request { share, ..Request::whole(each) }, &Node::default()).unwrap();
            let Count::Exactly(count) = layout.request.count else { unreachable!() };
            assert!((count / each - 1) * (share.per_device() as usize) < layout.ranks);
            assert!((layout.request.share.as_f64() * layout.part.as_f64() - share.as_f64()).abs() < 1e-12);

            let granted: Vec<_> = (0..count).collect();
            let mut loads = vec![Load::IDLE; count];
            for rank in 0..layout.ranks {
                assert_eq!(layout.devices_of(rank, &granted).len(), each);
                for &device in layout.devices_of(rank, &granted) {
                    assert!(loads[device].has_room_for(layout.part));
                    loads[device] = loads[device].plus(layout.part);
                }
            }
            assert!(!loads.contains(&Load::IDLE));
        }
    }
}
