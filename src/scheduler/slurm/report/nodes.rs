//! Where else a job could run, from `scontrol -o show node`.

use super::host_list::HostList;
use super::{JobOnNode, ScontrolError, SlurmReport, gres};
use crate::model::booking::Booking;
use crate::scheduler::answer;

/// How many other nodes are in the job's partition, are not excluded by it, and have what it booked here.
pub fn count_other_nodes(
    show_node: &[u8],
    report: &SlurmReport,
    question: &JobOnNode,
) -> Result<u32, ScontrolError> {
    let text = crate::text::decode(show_node);
    let listing = answer::skip_to(&text, &["NodeName="]).ok_or_else(|| match answer::excerpt(&text) {
        got if got.is_empty() => ScontrolError::Empty,
        got => ScontrolError::Unexpected { command: "-o show node", got },
    })?;
    let excluded = HostList::parse(&report.excluded_nodes)?;
    let mut count = 0;
    for line in listing.lines().filter(|line| line.trim_start().starts_with("NodeName=")) {
        let field = |key: &str| line.split_ascii_whitespace().find_map(|word| word.strip_prefix(key));
        // `BootTime` follows the partitions, which a node need not have.
        let (Some(name), Some(offered), Some(_)) = (field("NodeName="), field("Gres="), field("BootTime="))
        else {
            return Err(ScontrolError::CutOff);
        };
        let mut partitions = field("Partitions=").unwrap_or_default().split(',');
        if name != question.node
            && partitions.any(|partition| report.partition.split(',').any(|ours| ours == partition))
            && !excluded.contains(name)
            && covers(&gres::booking(offered, question.resource)?, &report.booking)
        {
            count += 1;
        }
    }
    Ok(count)
}

fn covers(offered: &Booking, booked: &Booking) -> bool {
    let has =
        |(model, count): &(String, usize)| offered.typed.iter().any(|it| it.0 == *model && it.1 >= *count);
    offered.amount >= booked.amount && booked.typed.iter().all(has)
}
