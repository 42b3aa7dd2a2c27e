//! Random requests, shares, nesting, releases, deaths and pid reuse over both pools, against a reference.

use crate::support::{ALICE, BOB, Running, Sandbox, Start, effort, lacks};
use fastrand::Rng;
use serde_json::Value;
use std::collections::BTreeSet;

const GPUS: usize = 3;
const WHOLE: u32 = 12;
/// In twelfths.
const SHARES: [u32; 8] = [12, 12, 12, 8, 6, 6, 4, 3];

type Devices = BTreeSet<usize>;

enum Holder {
    Command(Running),
    Shell(Running),
    Job(u32),
    /// Its Epilog never ran. Only a Prolog that runs short finds that out.
    LostJob,
    Gone,
}

struct Hold {
    id: String,
    holder: Holder,
    user: u32,
    inside: Option<usize>,
    devices: Devices,
    share: u32,
}

/// The reference: every hold that there ever was.
#[derive(Default)]
struct Model(Vec<Hold>);

impl Model {
    fn live(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|&at| !matches!(self.0[at].holder, Holder::Gone))
    }

    fn children(&self, scope: Option<usize>) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |&at| self.0[at].inside == scope)
    }

    /// A hold's share stays reserved wherever it, or any hold inside it, lives.
    fn occupies(&self, at: usize, device: usize) -> bool {
        self.0[at].devices.contains(&device)
            && (self.live().any(|live| live == at)
                || self.children(Some(at)).any(|it| self.occupies(it, device)))
    }

    fn load(&self, scope: Option<usize>, device: usize) -> u32 {
        self.children(scope).filter(|&at| self.occupies(at, device)).map(|at| self.0[at].share).sum()
    }

    fn reach(&self, scope: Option<usize>) -> Devices {
        scope.map_or_else(|| (0..GPUS).collect(), |at| self.0[at].devices.clone())
    }

    fn with_room(&self, scope: Option<usize>, share: u32) -> Devices {
        self.reach(scope).into_iter().filter(|&device| self.load(scope, device) + share <= WHOLE).collect()
    }
}

struct Trial {
    node: Sandbox,
    model: Model,
    random: Rng,
    jobs: u32,
}

impl Trial {
    fn request(&mut self) {
        let scope = self.random.choice(self.model.live().collect::<Vec<_>>()).filter(|_| self.random.bool());
        let user = scope.map_or([ALICE, BOB][self.random.usize(..2)], |at| self.model.0[at].user);
        let (count, share) = (self.random.usize(1..=2), self.random.choice(SHARES).unwrap());
        let options = format!("--no-wait --gpus {count} --share {share}/{WHOLE}");
        let outer = scope.map_or("", |at| &self.model.0[at].id);
        let is_shell = self.random.bool();
        eprintln!("{} {options} by {user} inside [{outer}]", if is_shell { "prolog" } else { "run" });
        let shell = is_shell.then(|| self.node.program("cat").user(user).start());
        let mut command = match &shell {
            Some(shell) => self.node.gpulock(&format!("prolog --shell sh --pid {} {options}", shell.pid())),
            None => self.node.holder(&options),
        };
        let asker = command.env("GPULOCK_HOLD", outer).user(user).start();
        let room = self.model.with_room(scope, share);
        if count > self.model.reach(scope).len() {
            return asker.finish().fails(if is_shell { 1 } else { 125 }, "can never be granted");
        } else if count > room.len() {
            return asker.finish().fails(75, "held by");
        }
        let (holder, list) = match shell {
            Some(shell) => {
                let told = asker.finish();
                let list =
                    told.ok().lines().find_map(|line| line.strip_prefix("export CUDA_VISIBLE_DEVICES="));
                (Holder::Shell(shell), list.unwrap().to_owned())
            }
            None => {
                let list = asker.line();
                (Holder::Command(asker), list)
            }
        };
        self.add(
            Hold { id: String::new(), holder, user, inside: scope, devices: parse(&list), share },
            count,
        );
    }

    fn job(&mut self) {
        self.jobs += 1;
        let (job, count) = (self.jobs, self.random.usize(1..=2));
        eprintln!("job {job} with {count}");
        self.node.root_hook("prolog", job, count).env("SLURM_JOB_UID", ALICE.to_string()).finish().ok();
        if self.model.with_room(None, WHOLE).len() < count {
            let lost = self.model.0.iter_mut().filter(|hold| matches!(hold.holder, Holder::LostJob));
            lost.for_each(|hold| hold.holder = Holder::Gone);
        }
        let told = self.node.devices_of_job(job);
        assert_eq!(told.is_some(), self.model.with_room(None, WHOLE).len() >= count);
        if let Some(list) = told {
            let (holder, devices) = (Holder::Job(job), parse(&list));
            self.add(
                Hold { id: String::new(), holder, user: ALICE, inside: None, devices, share: WHOLE },
                count,
            );
        }
    }

    fn add(&mut self, mut hold: Hold, count: usize) {
        assert_eq!(hold.devices.len(), count);
        assert!(hold.devices.is_subset(&self.model.with_room(hold.inside, hold.share)), "granted twice");
        let mut listed = holds_on(&self.node.status(), *hold.devices.first().unwrap()).into_iter();
        hold.id = listed.find(|id| self.model.0.iter().all(|known| known.id != *id)).unwrap();
        eprintln!("  {} has {:?}", hold.id, hold.devices);
        self.model.0.push(hold);
    }

    fn end(&mut self) {
        let Some(at) = self.random.choice(self.model.live().collect::<Vec<_>>()) else { return };
        let (node, hold, is_orderly) = (&self.node, &mut self.model.0[at], self.random.bool());
        eprintln!("{} {}", if is_orderly { "release" } else { "kill" }, hold.id);
        match std::mem::replace(&mut hold.holder, Holder::Gone) {
            Holder::Job(job) if is_orderly => _ = node.root_hook("epilog", job, 0).finish().ok(),
            Holder::Job(job) => {
                node.forget_job(job);
                hold.holder = Holder::LostJob;
            }
            Holder::Shell(shell) if is_orderly => {
                node.gpulock(&format!("epilog --pid {}", shell.pid())).user(hold.user).finish().ok();
                assert!(!node.status().to_string().contains(&format!("\"id\":\"{}\"", hold.id)));
            }
            Holder::Command(command) if is_orderly => _ = command.finish().ok(),
            Holder::Shell(process) | Holder::Command(process) => {
                let pid = process.pid();
                drop(process);
                if self.random.bool() {
                    reuse_pid(node, pid);
                }
            }
            Holder::LostJob | Holder::Gone => _ = node.gpulock(&format!("release {}", hold.id)).finish().ok(),
        }
    }

    fn compare(&self) {
        let status = self.node.status();
        for device in 0..GPUS {
            let on_it =
                self.model.live().map(|at| &self.model.0[at]).filter(|it| it.devices.contains(&device));
            assert_eq!(
                holds_on(&status, device),
                on_it.map(|hold| hold.id.clone()).collect(),
                "GPU {device}"
            );
            let load = status["devices"][device]["load"].as_f64().unwrap() * f64::from(WHOLE);
            assert_eq!(load.round() as u32, self.model.load(None, device), "GPU {device}");
        }
    }
}

fn parse(list: &str) -> Devices {
    list.split(',').map(|index| index.parse().unwrap()).collect()
}

fn holds_on(status: &Value, device: usize) -> BTreeSet<String> {
    let holds = status["devices"][device]["holds"].as_array().unwrap();
    holds.iter().map(|hold| hold["id"].as_str().unwrap().to_owned()).collect()
}

/// Makes the records of the ended process `pid` name a live one, which started at another time.
fn reuse_pid(node: &Sandbox, pid: i32) {
    let (ended, locks) = (format!("\"pid\":{pid},"), node.locks("lock/pool"));
    let records = locks.iter().map(|lock| format!("lock/pool/{lock}/record"));
    let its_own: Vec<_> = records.filter(|record| node.read(record).contains(&ended)).collect();
    assert!(!its_own.is_empty(), "no record names {pid}");
    for record in its_own {
        node.write(&record, &node.read(&record).replace(&ended, "\"pid\":1,"));
    }
}

#[test]
fn the_pools_agree_with_the_reference() {
    if lacks(&["root"]) {
        return;
    }
    for seed in 0..3 * effort() {
        eprintln!("seed {seed}");
        let node = Sandbox::with(&format!("simulate = {GPUS}\njob_wait = 0"));
        let mut trial = Trial { node, model: Model::default(), random: Rng::with_seed(seed), jobs: 0 };
        for _ in 0..120 {
            match trial.random.u32(..10) {
                0..5 => trial.request(),
                5..7 => trial.job(),
                _ => trial.end(),
            }
            trial.compare();
        }
    }
}
