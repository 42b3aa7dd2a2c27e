//! Which devices an inherited device list leaves.

use super::{Node, Vendor};

/// The positions, ascending, that the vendors' variables leave visible.
pub fn positions(node: &Node, var: impl Fn(&str) -> Option<String>) -> Vec<usize> {
    let cuda = var("CUDA_VISIBLE_DEVICES");
    let mut visible = narrow(node, node.positions_of(Vendor::Nvidia), cuda.as_deref(), nth_card);
    let amd = node.positions_of(Vendor::Amd);
    if !amd.is_empty() {
        // ROCr filters first; HIP counts what is left, in ROCr's order.
        let (left, hip_counts): (_, Numbering) = match var("ROCR_VISIBLE_DEVICES") {
            Some(list) => (narrow(node, amd, Some(&list), Node::with_index), nth_card),
            None => (amd, Node::with_index),
        };
        visible.extend(narrow(node, left, var("HIP_VISIBLE_DEVICES").or(cuda).as_deref(), hip_counts));
    }
    visible.sort_unstable();
    visible
}

/// What `list` names among `positions`, in its order, up to its first invalid entry.
fn narrow(node: &Node, positions: Vec<usize>, list: Option<&str>, numbering: Numbering) -> Vec<usize> {
    let Some(list) = list else { return positions };
    let mut left = Vec::new();
    for entry in list.split(',').map(str::trim) {
        let mut named = match entry.parse() {
            Ok(number) => numbering(node, &positions, number),
            Err(_) => node.with_uuid(&positions, entry),
        };
        if named.is_empty() {
            break;
        }
        named.retain(|position| !left.contains(position));
        left.extend(named);
    }
    left
}

/// CUDA counts only the cards that it may open, so gaps in the driver's indices close up.
fn nth_card(node: &Node, positions: &[usize], number: u32) -> Vec<usize> {
    let mut cards = positions.chunk_by(|&a, &b| node.devices[a].index == node.devices[b].index);
    cards.nth(number as usize).unwrap_or_default().to_vec()
}

/// What a number in a list means.
type Numbering = fn(&Node, &[usize], u32) -> Vec<usize>;

#[cfg(test)]
mod tests {
    use super::super::ids::tests::{cards, with_mig};
    use super::*;

    fn visible(node: &Node, variables: &[(&str, &str)]) -> Vec<usize> {
        positions(node, |name| {
            let found = variables.iter().find(|(prefix, _)| name == format!("{prefix}_VISIBLE_DEVICES"));
            found.map(|(_, list)| list.to_string())
        })
    }

    #[test]
    fn reads_every_form_of_cuda_list() {
        let node = cards(Vendor::Nvidia);
        assert_eq!(visible(&node, &[("ROCR", "0"), ("HIP", "")]), [0, 1, 2, 3]);
        let cases: [(&str, &[usize]); 12] = [
            ("", &[]),
            ("NoDevFiles", &[]),
            ("-1", &[]),
            ("3,1", &[1, 3]),
            (" 0 , 2 ", &[0, 2]),
            ("1,1", &[1]),
            ("0,2,-1,1", &[0, 2]),
            ("0,9,1", &[0]),
            ("0,,1", &[0]),
            ("GPU-aa11,GPU-c", &[1, 3]),
            ("GPU-bb22,GPU-aa,GPU-cc33", &[2]),
            ("GPU-", &[]),
        ];
        for (list, expected) in cases {
            assert_eq!(visible(&node, &[("CUDA", list)]), expected, "{list:?}");
        }
    }

    #[test]
    fn a_mig_card_stands_for_its_instances() {
        let cases: [(&str, &[usize]); 5] =
            [("1", &[1, 2]), ("2", &[3]), ("GPU-bb", &[1, 2]), ("MIG-e", &[2]), ("MIG-GPU-bb22/7/0", &[1])];
        for (list, expected) in cases {
            assert_eq!(visible(&with_mig(), &[("CUDA", list)]), expected, "{list:?}");
        }
    }

    #[test]
    fn cuda_does_not_count_a_hidden_card() {
        let mut node = cards(Vendor::Nvidia);
        node.devices.remove(0);
        assert_eq!(visible(&node, &[("CUDA", "0,3")]), [0]);
    }

    #[test]
    fn hip_counts_what_rocr_leaves() {
        let node = cards(Vendor::Amd);
        assert_eq!(visible(&node, &[("ROCR", "1"), ("HIP", "1")]), [0; 0]);
        assert_eq!(visible(&node, &[("ROCR", "3,1"), ("HIP", "0"), ("CUDA", "1")]), [3]);
        assert_eq!(visible(&node, &[("ROCR", "GPU-bb22,0"), ("CUDA", "1")]), [0]);
        assert_eq!(visible(&node, &[("HIP", "2,3")]), [2, 3]);
    }
}
