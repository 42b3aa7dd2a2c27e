//! What `fuzz/` calls. Each function feeds any bytes to parsers, and goes on with what they accept.

use crate::model::ledger::Ledger;
use crate::model::node::{Node, visible};
use crate::pool::{format, queue};
use crate::scheduler::{grid_engine, slurm};
use crate::settings::{load, value::Simulation};
use crate::sys::{dir::Dir, lifeline::Lifeline};
use std::hint::black_box;
use std::path::Path;

fn job_in(answer: &[u8], keys: &[&str]) -> u64 {
    let text = String::from_utf8_lossy(answer);
    let after = keys.iter().find_map(|key| text.split_once(key)).map_or("", |(_, after)| after.trim_start());
    after.split(|it: char| !it.is_ascii_digit()).next().and_then(|it| it.parse().ok()).unwrap_or(1)
}

pub fn qstat(answer: &[u8]) {
    use grid_engine::qmaster::{self, TaskOnHost};
    let table = b"#name shortcut consumable default\ngpu g YES 1\n";
    let complex = qmaster::read_complex(table, "gpu").unwrap();
    let job = job_in(answer, &["<JB_job_number>", "job_number:"]);
    for (task, complex) in [(None, None), (Some(2), Some(&complex))] {
        let task = TaskOnHost { job, task, host: "node1", slots: 4, is_master: true };
        let as_saved = crate::commands::booked::qstat::read(&mut &*answer, &task, "gpu");
        for listing in [as_saved, qmaster::read_job(&mut &*answer, &task)] {
            black_box(
                listing.and_then(|it| it.booking("gpu", &task, complex)).map_err(|it| it.to_string()).ok(),
            );
        }
    }
}

pub fn qconf(answer: &[u8]) {
    black_box(grid_engine::qmaster::read_complex(answer, "gpu").map_err(|it| it.to_string()).ok());
    black_box(grid_engine::rsmap::share_of_cards(answer, "gpu", &["0".into(), "gpu1".into()]));
}

pub fn scontrol(answer: &[u8]) {
    let (job, seal) = (job_in(answer, &["JobId=", "\"job_id\":"]), slurm::report::Seal::new(0));
    black_box((seal.is_on_node(answer, job, "n1").ok(), seal.comment(answer, job)));
    black_box(crate::commands::booked::scontrol::number_of("7_5", answer).ok());
    for resource in ["gpu", "cards"] {
        let question = slurm::report::JobOnNode { job, node: "n1", resource };
        let report = crate::commands::booked::scontrol::read(answer, &question)
            .map_err(|it| it.to_string())
            .unwrap_or_default();
        black_box(seal.read(answer, &question).ok());
        black_box((report.requires("n1"), slurm::report::count_other_nodes(answer, &report, &question).ok()));
    }
}

/// A list of devices, and after a newline perhaps a saved node for it to name them on.
pub fn devices(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let (list, saved) = text.split_once('\n').unwrap_or((&text, ""));
    let node = Node::parse(saved.as_bytes())
        .unwrap_or_else(|_| Simulation::Count(8).node("n1", std::time::Duration::ZERO).unwrap());
    let visible = visible::positions(&node, |_| Some(list.to_owned()));
    black_box(node.ids(&visible, false));
    let ids: Vec<_> = list.split(',').map(String::from).collect();
    black_box(node.find_all(&ids).ok());
}

/// Records, one on a line.
pub fn records(bytes: &[u8]) {
    let records: Vec<_> = bytes.split(|&byte| byte == b'\n').filter_map(format::parse).collect();
    for record in &records {
        black_box((record.holder.to_string(), record.fraction()));
        for scope in [None, record.inside.last().map(|outer| outer.id.as_str())] {
            let ledger = Ledger::new(records.iter(), scope);
            for device in &record.devices {
                black_box((
                    ledger.account_of(record),
                    ledger.load(&device.uuid, device.card.as_deref(), None),
                ));
            }
        }
    }
}

/// The name of a live ticket in the pool `pool`, which has an empty queue.
pub fn ticket(pool: &Path, name: &str) {
    let pool = Dir::open(pool).unwrap();
    let folder = pool.open_dir("queue").unwrap();
    let Some(Ok(_held)) = (!name.contains('/')).then(|| Lifeline::make(&folder, name)) else { return };
    queue::each_waiter(&pool, |waiter| drop(black_box(waiter))).unwrap();
    folder.remove(name).unwrap();
}

pub fn settings(bytes: &[u8]) {
    let applied = load::parse(&crate::text::decode(bytes), Path::new("gpulock.toml"));
    black_box(applied.map_err(|error| error.to_string()).ok());
}
