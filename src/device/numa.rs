//! Which NUMA nodes a set of CPUs belongs to.

use crate::model::request::Cpus;
use crate::sys::process::read;
use std::ops::RangeInclusive;

/// Empty when that says nothing: unknown, or every node that has CPUs.
pub fn nodes_of(cpus: &Cpus) -> Vec<u32> {
    let list = |name: &str| ranges(&read(format!("/sys/devices/system/node/{name}")).unwrap_or_default());
    let all: Vec<_> = list("has_cpu").into_iter().flatten().collect();
    if all.len() < 2 {
        return Vec::new();
    }
    let bound = match cpus {
        Cpus::Inherited => crate::sys::allowed_cpus().into_iter().map(|cpu| cpu..=cpu).collect(),
        Cpus::Ranks(ranks) => ranges(ranks),
    };
    let mut ranks = 0..;
    let has_one = |node: &&usize| {
        let own = list(&format!("node{node}/cpulist")).into_iter().flatten().zip(&mut ranks);
        let numbers = own.map(|(cpu, rank)| if matches!(cpus, Cpus::Ranks(_)) { rank } else { cpu });
        // Counted to the end, so that the next node's ranks are right.
        numbers.filter(|number| bound.iter().any(|range| range.contains(number))).count() > 0
    };
    let near: Vec<_> = all.iter().filter(has_one).map(|&node| node as u32).collect();
    if near.len() == all.len() { Vec::new() } else { near }
}

/// Reads the kernel's list format, `0-3,8`.
fn ranges(list: &str) -> Vec<RangeInclusive<usize>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).collect()
}
