use super::*;
use crate::model::share::Share;
use fastrand::Rng;
use std::collections::HashSet;
use std::time::{Duration, Instant};

fn node(models: &[&str], link: impl Fn(usize, usize) -> u16) -> Node {
    let count = models.len();
    let device = |(index, model): (usize, &&str)| Device {
        index: index as u32,
        model: model.to_string(),
        numa: Some((index * 2 / count) as u32),
        ..Device::default()
    };
    Node {
        devices: models.iter().enumerate().map(device).collect(),
        links: (0..count).map(|a| (0..count).map(|b| link(a.min(b), a.max(b))).collect()).collect(),
        ..Node::default()
    }
}

const BRIDGES: [[usize; 2]; 4] = [[0, 2], [1, 3], [4, 5], [6, 7]];

fn bridged() -> Node {
    let pcie = |a: usize, b: usize| if a / 2 == b / 2 { 8 } else { 1 + u16::from(a / 4 == b / 4) };
    node(&["A40"; 8], |a, b| pcie(a, b) + 1024 * u16::from(BRIDGES.contains(&[a, b])))
}

fn idle(node: &Node) -> Vec<Offer> {
    (0..node.devices.len()).map(|device| Offer { device, load: Load::IDLE }).collect()
}

fn any(count: usize) -> Criteria {
    Criteria { count, models: Vec::new(), sharing: Sharing::Spread, spares: None, near: Vec::new() }
}

fn quarters(count: u32) -> Load {
    (0..count).fold(Load::IDLE, |load, _| load.plus(Share::new(1, 4).unwrap()))
}

/// What requests of these sizes get, one after another, while all keep their devices.
fn in_turn(node: &Node, counts: &[usize], seed: u64) -> Vec<Vec<usize>> {
    let (mut offers, mut random) = (idle(node), Rng::with_seed(seed));
    let take = |&count: &usize| {
        let chosen = choose(node, &offers, &any(count), random.u64(..)).unwrap();
        offers.retain(|offer| !chosen.contains(&offer.device));
        chosen
    };
    counts.iter().map(take).collect()
}

#[test]
fn pairs_get_the_bridges_and_singles_break_only_one() {
    for seed in 0..50 {
        let mut pairs = in_turn(&bridged(), &[2, 2, 2, 2], seed);
        pairs.sort();
        assert_eq!(pairs, BRIDGES);
        let mut singles = in_turn(&bridged(), &[1, 1], seed).concat();
        singles.sort();
        assert!(BRIDGES.iter().any(|bridge| singles == bridge), "{singles:?}");
    }
}

#[test]
fn an_idle_symmetric_node_uses_all_its_gpus() {
    let switched = node(&["H100"; 8], |a, b| 4608 + u16::from(a / 4 == b / 4));
    let unlinked = Node { links: Vec::new(), ..switched.clone() };
    for (node, count) in [(&switched, 1), (&switched, 2), (&switched, 4), (&unlinked, 1), (&unlinked, 3)] {
        let used: HashSet<_> = (0..100).flat_map(|seed| in_turn(node, &[count], seed).concat()).collect();
        assert_eq!(used.len(), 8, "{count} at a time");
    }
}

#[test]
fn spreads_or_packs_before_looking_at_links() {
    let node = bridged();
    let offers =
        [(0, 0), (2, 2), (4, 1), (5, 3)].map(|(device, load)| Offer { device, load: quarters(load) });
    assert_eq!(choose(&node, &offers, &any(2), 0).unwrap(), [0, 4]);
    assert_eq!(choose(&node, &offers, &Criteria { sharing: Sharing::Pack, ..any(2) }, 0).unwrap(), [2, 5]);
}

#[test]
fn a_loose_type_leaves_the_device_that_a_strict_one_needs() {
    let node = node(&["A100-SXM4", "A100-PCIE", "T4"], |_, _| 1);
    let criteria = Criteria { models: vec![("a100".into(), 1), ("a100-sxm4".into(), 1)], ..any(2) };
    for seed in 0..20 {
        assert_eq!(choose(&node, &idle(&node), &criteria, seed).unwrap(), [0, 1]);
    }
}

fn random_case(random: &mut Rng, size: usize) -> (Node, Vec<Offer>, Criteria) {
    let kinds = &["A100-SXM4", "A100-PCIE", "T4", "A100 MIG", "MI210"][..random.usize(1..=5)];
    let models: Vec<_> = (0..size).map(|_| *random.choice(kinds).unwrap()).collect();
    let table: Vec<_> = (0..size * size).map(|_| random.choice([1, 1, 2, 8, 257, 513]).unwrap()).collect();
    let mut node = node(&models, |a, b| table[a * size + b]);
    for device in &mut node.devices {
        device.vendor = if device.model == "MI210" { Vendor::Amd } else { Vendor::Nvidia };
        device.mig_parent = device.model.ends_with("MIG").then(String::new);
    }
    if random.u8(..5) == 0 {
        node.links.clear();
    }
    let heaviest = random.u32(..3);
    let mut offers = idle(&node);
    offers.retain(|_| random.u8(..8) > 0);
    offers.iter_mut().for_each(|offer| offer.load = quarters(random.u32(..=heaviest)));
    let types = (0..random.usize(..6).saturating_sub(3)).collect::<Vec<_>>();
    let typed = |_| (random.choice(["a100", "sxm4", "t4"]).unwrap().to_owned(), random.usize(1..=2));
    let criteria = Criteria {
        models: types.into_iter().map(typed).collect(),
        count: random.usize(1..=size),
        sharing: random.choice([Sharing::Spread, Sharing::Pack]).unwrap(),
        spares: None,
        near: (0..random.u32(..2)).collect(),
    };
    (node, offers, criteria)
}

fn has_models(devices: &[&Device], places: &[&str]) -> bool {
    let Some((model, places)) = places.split_first() else { return true };
    let without = |taken: usize| [&devices[..taken], &devices[taken + 1..]].concat();
    (0..devices.len()).any(|taken| devices[taken].matches_model(model) && has_models(&without(taken), places))
}

fn link(node: &Node, a: usize, b: usize) -> i64 {
    if a == b || node.links.is_empty() { 0 } else { node.links[a][b].into() }
}

fn links_within(node: &Node, set: &[usize]) -> i64 {
    set.iter().flat_map(|&a| set.iter().map(move |&b| link(node, a, b))).sum()
}

/// The module's rules, spelled out. Lower is better, and `None` is not allowed.
fn rank(
    node: &Node,
    offers: &[Offer],
    criteria: &Criteria,
    set: &[usize],
) -> Option<impl Ord + std::fmt::Debug + use<>> {
    let devices: Vec<_> = set.iter().map(|&position| &node.devices[position]).collect();
    let places: Vec<_> =
        criteria.models.iter().flat_map(|(model, count)| vec![model.as_str(); *count]).collect();
    let is_one_vendor = devices.iter().all(|device| device.vendor == devices[0].vendor);
    if set.len() != criteria.count || !is_one_vendor || !has_models(&devices, &places) {
        return None;
    }
    let load = |position| offers.iter().find(|offer| offer.device == position).unwrap().load;
    let sign = if criteria.sharing == Sharing::Spread { 4.0 } else { -4.0 };
    let mut loads: Vec<_> = set.iter().map(|&position| (load(position).as_f64() * sign) as i32).collect();
    loads.sort();
    let pairs = set.iter().flat_map(|&a| offers.iter().map(move |b| (a, b.device)));
    let broken = pairs.filter(|&(a, b)| {
        a != b && [load(a), load(b)] == [Load::IDLE; 2] && node.devices[a].model == node.devices[b].model
    });
    Some((
        set.len() > 1 && devices.iter().any(|device| device.mig_parent.is_some()),
        loads,
        devices.iter().any(|device| device.model != devices[0].model),
        -links_within(node, set),
        devices.iter().filter(|device| !criteria.near.contains(&device.numa.unwrap())).count(),
        broken.map(|(a, b)| link(node, a, b) + 1).sum::<i64>(),
    ))
}

#[test]
fn agrees_with_brute_force() {
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let size = random.usize(1..=9);
        let (node, offers, criteria) = random_case(&mut random, size);
        let subset = |bits: u32| -> Vec<_> {
            (0..offers.len()).filter(|nth| bits >> nth & 1 == 1).map(|nth| offers[nth].device).collect()
        };
        let sets: Vec<_> = (0..1_u32 << offers.len())
            .filter(|bits| bits.count_ones() as usize == criteria.count)
            .map(subset)
            .collect();
        let best = sets.iter().filter_map(|set| rank(&node, &offers, &criteria, set)).min();
        let chosen = choose(&node, &offers, &criteria, seed);
        assert!(chosen.as_ref().is_none_or(|chosen| sets.contains(chosen)), "seed {seed}");
        assert_eq!(
            chosen.as_ref().map(|set| rank(&node, &offers, &criteria, set).unwrap()),
            best,
            "seed {seed}"
        );
    }
}

#[test]
fn large_choices_keep_every_rule_before_links() {
    for seed in 0..60 {
        let (node, offers, criteria) = random_case(&mut Rng::with_seed(seed), 40);
        let loads = |node: &Node| {
            let set = choose(node, &offers, &criteria, seed)?;
            assert!(
                set.is_sorted_by(|a, b| a < b) && rank(node, &offers, &criteria, &set).is_some(),
                "seed {seed}"
            );
            let chosen = offers.iter().filter(|offer| set.contains(&offer.device));
            let mut loads: Vec<_> = chosen.map(|offer| offer.load).collect();
            loads.sort();
            Some(loads)
        };
        assert_eq!(loads(&node), loads(&Node { links: Vec::new(), ..node.clone() }), "seed {seed}");
    }
}

/// Eight interleaved islands of eight.
fn islands(size: usize) -> Node {
    node(&vec!["H100"; size], |a, b| if a % (size / 8) == b % (size / 8) { 4608 } else { 1 })
}

#[test]
fn large_requests_get_whole_islands() {
    for seed in 0..5 {
        for set in in_turn(&islands(64), &[8, 16, 24], seed) {
            assert_eq!(set.iter().map(|position| position % 8).collect::<HashSet<_>>().len(), set.len() / 8);
        }
    }
}

#[test]
#[ignore = "a benchmark: cargo test --release --lib placement -- --ignored --nocapture"]
fn benchmark() {
    let mut random = Rng::with_seed(0);
    let mut irregular = |models: &[&str]| {
        let table: Vec<_> = (0..models.len().pow(2)).map(|_| random.u16(1..1000)).collect();
        node(models, |a, b| table[a * models.len() + b])
    };
    for size in [8, 16, 64] {
        let shapes = [
            ("no links", Node { links: Vec::new(), ..islands(size) }, false),
            ("islands", islands(size), false),
            ("random links", irregular(&vec!["H100"; size]), false),
            ("random links, two types", irregular(&["H100", "T4"].repeat(size / 2)), true),
        ];
        for (shape, node, is_typed) in shapes {
            let offers = idle(&node);
            let median = |count: usize| {
                let models =
                    ["h100", "t4"].map(|model| (model.to_owned(), count / 2 * usize::from(is_typed)));
                let criteria = Criteria { models: models.into(), ..any(count) };
                let mut times: [Duration; 11] = std::array::from_fn(|seed| {
                    let began = Instant::now();
                    assert_eq!(choose(&node, &offers, &criteria, seed as u64).unwrap().len(), count);
                    began.elapsed()
                });
                times.sort();
                (times[5], count)
            };
            let (time, count) = (1..=size).map(median).max().unwrap();
            println!("{size} devices, {shape}: at worst {time:.1?}, for {count}");
        }
    }
    let shares: Vec<_> = (0..40)
        .map(|seed| {
            let node = irregular(&["H100"; 20]);
            let sets = (0..1_u32 << 20).filter(|bits| bits.count_ones() == 8);
            let members = |bits: u32| (0..20).filter(|nth| bits >> nth & 1 == 1).collect::<Vec<_>>();
            let best = sets.map(|bits| links_within(&node, &members(bits))).max().unwrap();
            links_within(&node, &in_turn(&node, &[8], seed)[0]) as f64 / best as f64
        })
        .collect();
    let (exact, worst) =
        (shares.iter().filter(|&&share| share == 1.0).count(), shares.iter().copied().fold(1.0, f64::min));
    println!(
        "8 of 20, random links: the best set in {exact} of 40, at worst {:.1}% of its links",
        worst * 100.0
    );
}
