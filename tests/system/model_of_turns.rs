//! Three users queue random requests on mixed cards, one of them without pause, against a reference.
//!
//! Time is counted in steps, and the test ends each command when its steps are up. It changes and reads
//! the node only while it has the pool's mutex, so it knows what every request saw when it started.

use crate::support::{ALICE, BOB, Running, Sandbox, Start, effort, lacks, wait_until};
use fastrand::Rng;
use std::fs::File;

/// In GiB.
const CARDS: [u64; 4] = [24, 80, 24, 80];
const USERS: [u32; 3] = [ALICE, BOB, 20003];
const PASS_LIMIT: usize = 2;
const LONGEST: usize = 5;
/// A user has at most two requests at the front: one for the large cards, and one for any.
const LONGEST_WAIT: usize = 2 * USERS.len() * (LONGEST + PASS_LIMIT);
const STEPS: usize = 60;

struct Request {
    process: Option<Running>,
    name: String,
    user: u32,
    count: usize,
    /// Of each card, in GiB. `None` is all of it.
    memory: Option<u64>,
    is_short: bool,
    steps_left: usize,
    /// Empty while it waits.
    cards: Vec<usize>,
    /// For how many steps it has been its user's oldest waiter.
    waited: usize,
    /// The request at the head of the queue that it passed.
    passed: Option<usize>,
    /// The step since which only those who passed it are in its way.
    due_since: Option<usize>,
}

impl Request {
    fn is_waiting(&self) -> bool {
        self.process.is_some() && self.cards.is_empty()
    }

    fn could_use(&self, card: usize) -> bool {
        self.memory.is_none_or(|gib| gib <= CARDS[card])
    }

    /// What it keeps of each card, in 240ths: one share of all, which is enough on the smallest.
    fn share_on(&self, cards: &[usize]) -> u64 {
        self.memory.map_or(240, |gib| gib * 240 / cards.iter().map(|&card| CARDS[card]).min().unwrap())
    }
}

struct Lab {
    node: Sandbox,
    random: Rng,
    requests: Vec<Request>,
    /// The first in the queue, as last seen.
    head: Option<usize>,
    step: usize,
}

impl Lab {
    fn holders(&self, card: usize) -> impl Iterator<Item = &Request> {
        self.requests.iter().filter(move |it| it.process.is_some() && it.cards.contains(&card))
    }

    /// Whether there is room for the request `at`, counting only the holders that `counts` picks.
    fn fits(&self, at: usize, counts: impl Fn(&Request) -> bool) -> bool {
        let request = &self.requests[at];
        let load =
            |card| self.holders(card).filter(|it| counts(it)).map(|it| it.share_on(&it.cards)).sum::<u64>();
        (0..CARDS.len()).filter(|&smallest| request.could_use(smallest)).any(|smallest| {
            let has_room = |&card: &usize| {
                CARDS[card] >= CARDS[smallest] && load(card) + request.share_on(&[smallest]) <= 240
            };
            (0..CARDS.len()).filter(has_room).count() >= request.count
        })
    }

    fn submit(&mut self, user: u32) {
        let memory = self.random.choice([None, None, Some(10), Some(20), Some(50)]).unwrap();
        let count = if memory.is_some() { 1 } else { self.random.choice([1, 1, 2, 4]).unwrap() };
        let is_short = self.random.bool();
        let name = format!("request-{}", self.requests.len());
        let options = format!(
            "--name {name} --gpus {count} {} {}",
            memory.map(|gib| format!("--memory {gib}Gi")).unwrap_or_default(),
            if is_short { "--max-time 10m" } else { "" }
        );
        eprintln!("step {}: {user} asks for {options}", self.step);
        self.requests.push(Request {
            process: Some(self.node.holder(&options).user(user).start()),
            steps_left: self.random.usize(1..=if is_short { PASS_LIMIT } else { LONGEST }),
            cards: Vec::new(),
            waited: 0,
            passed: None,
            due_since: None,
            name,
            user,
            count,
            memory,
            is_short,
        });
        let pid = self.requests.last().unwrap().process.as_ref().unwrap().pid().into();
        wait_until(|| {
            let _mutex = self.look();
            !self.requests.last().unwrap().is_waiting() || self.node.waiting().contains(&pid)
        });
    }

    /// Takes the mutex, and checks whoever has started since the last look.
    fn look(&mut self) -> File {
        let mutex = File::open(self.node.path("lock/pool")).unwrap();
        mutex.lock().unwrap();
        let records = self.node.locks("lock/pool").into_iter();
        let records = records.filter_map(|lock| {
            std::fs::read_to_string(self.node.path(&format!("lock/pool/{lock}/record"))).ok()
        });
        let records = records.collect::<String>();
        let has_started = |it: &Request| it.is_waiting() && records.contains(&format!("\"{}\"", it.name));
        let started: Vec<_> =
            (0..self.requests.len()).filter(|&at| has_started(&self.requests[at])).collect();
        let head = self.head.filter(|head| !started.contains(head));
        for at in started {
            let list = self.requests[at].process.as_ref().unwrap().line();
            eprintln!("  {} has {list}", self.requests[at].name);
            self.requests[at].cards = list.split(',').map(|card| card.parse().unwrap()).collect();
            self.check_start(at, head);
        }
        self.check_order();
        // A waiter leaves the queue, and the next of its user comes forward, without the mutex.
        let (order, front) = (self.node.waiting(), self.node.sh("ls lock/pool/queue").finish().out);
        let waiter = |&pid: &i64| {
            let has_pid = |it: &Request| it.process.as_ref().is_some_and(|it| pid == i64::from(it.pid()));
            self.requests.iter().position(|it| it.is_waiting() && has_pid(it)).map(|at| (at, pid))
        };
        let first = order.iter().find_map(waiter);
        self.head = first.filter(|(_, pid)| front.contains(&format!(".{pid}."))).map(|(at, _)| at);
        mutex
    }

    fn check_start(&mut self, at: usize, head: Option<usize>) {
        let request = &self.requests[at];
        assert_eq!(request.cards.len(), request.count);
        for &card in &request.cards {
            let used: u64 = self.holders(card).map(|it| it.memory.unwrap_or(CARDS[card])).sum();
            assert!(used <= CARDS[card], "card {card} is overbooked");
        }
        let could_use_one =
            |&head: &usize| request.cards.iter().any(|&card| self.requests[head].could_use(card));
        if let Some(head) = head.filter(could_use_one) {
            assert!(request.is_short, "{} overtook the head", request.name);
            assert!(self.requests[head].due_since.is_none(), "{} passed one that was due", request.name);
            self.requests[at].passed = Some(head);
        }
    }

    /// Only a short request starts before an earlier one of its user that leaves it too few cards.
    fn check_order(&self) {
        for (at, earlier) in self.requests.iter().enumerate().filter(|(_, it)| it.is_waiting()) {
            for later in self.requests[at..].iter().filter(|it| it.user == earlier.user && !it.is_short) {
                let left = (0..CARDS.len()).filter(|&card| later.could_use(card) && !earlier.could_use(card));
                assert!(
                    later.cards.is_empty() || left.count() >= later.count,
                    "{} is out of order",
                    later.name
                );
            }
        }
    }

    fn next_step(&mut self) {
        // Whoever is first starts as soon as there is room.
        wait_until(|| {
            let _mutex = self.look();
            match self.head {
                Some(head) => !self.fits(head, |_| true),
                None => !self.requests.iter().any(Request::is_waiting),
            }
        });
        let _mutex = self.look();
        for user in USERS {
            if let Some(oldest) = self.requests.iter_mut().find(|it| it.user == user && it.is_waiting()) {
                oldest.waited += 1;
                assert!(oldest.waited <= LONGEST_WAIT, "{} starves", oldest.name);
            }
        }
        if let Some(due) = self.head.and_then(|head| self.requests[head].due_since) {
            assert!(self.step < due + PASS_LIMIT, "the head is later than pass_limit allows");
        }
        self.step += 1;
        for request in self.requests.iter_mut().filter(|it| it.process.is_some() && !it.cards.is_empty()) {
            request.steps_left -= 1;
            request.process.take_if(|_| request.steps_left == 0).map(Running::finish);
        }
        if let Some(head) = self.head.filter(|&head| self.fits(head, |it| it.passed != Some(head))) {
            self.requests[head].due_since.get_or_insert(self.step);
        }
    }

    fn waiters(&self, user: u32) -> usize {
        self.requests.iter().filter(|it| it.user == user && it.is_waiting()).count()
    }
}

#[test]
fn nobody_starves_nobody_is_late_and_no_card_is_overbooked() {
    if lacks(&["root"]) {
        return;
    }
    for seed in 0..2 * effort() {
        eprintln!("seed {seed}");
        let node = Sandbox::with_cards(&CARDS);
        node.try_run("").ok();
        let mut lab = Lab { node, random: Rng::with_seed(seed), requests: Vec::new(), head: None, step: 0 };
        while lab.step < STEPS {
            while lab.waiters(ALICE) < 6 {
                lab.submit(ALICE);
            }
            let other = USERS[lab.random.usize(1..USERS.len())];
            if lab.waiters(other) < 2 {
                lab.submit(other);
            }
            lab.next_step();
        }
        while lab.requests.iter().any(|it| it.process.is_some()) {
            lab.next_step();
        }
        assert!(lab.requests.iter().any(|it| it.passed.is_some()), "nobody passed");
    }
}
