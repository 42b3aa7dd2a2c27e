use super::read;
use crate::model::booking::Booking;
use crate::scheduler::answer::samples::{as_saved, capture, index, text};
use crate::scheduler::slurm::report::{
    JobOnNode, JobPart, ScontrolError, Seal, SlurmReport, count_other_nodes,
};

const CARDS: JobOnNode = JobOnNode { job: 1, node: "n1", resource: "cards" };
const BOTH: JobOnNode = JobOnNode { job: 7, ..CARDS };
const SECRET: u64 = 0x0123_4567_89ab_cdef;

/// Job 7, with one card on n1.
fn one_card() -> String {
    text("slurm/22.05/named-both.txt")
}

fn sealed(record: &str) -> String {
    record.replace("SubmitTime=2027-01-02T", &format!("SubmitTime=%{SECRET:016x} "))
}

/// All of a record that claims four cards, from its owner on.
fn forged_record() -> String {
    let named = text("slurm/22.05/named-name-record.txt");
    named[named.find("\n   UserId=root").unwrap()..named.find("\n   UserId=alice").unwrap()].to_owned()
}

fn amount(answer: impl AsRef<[u8]>, question: JobOnNode) -> Result<f64, ScontrolError> {
    read(answer.as_ref(), &question).map(|report| report.booking.amount)
}

#[test]
fn captures_read_right_however_saved_and_never_wrong_when_cut() {
    for row in index("slurm") {
        for (node, booked) in row[3].split(' ').filter_map(|pair| pair.split_once('=')) {
            let question = JobOnNode { job: row[1].parse().unwrap(), node, resource: &row[2] };
            let plain = capture(&format!("slurm/{}.txt", row[0]));
            let json = row[0].starts_with("24").then(|| capture(&format!("slurm/{}.json", row[0])));
            let (report, booked) = (read(&plain, &question).unwrap(), booked.parse().unwrap());
            assert_eq!(report.booking.amount, booked, "{}", row[0]);
            for (answer, step) in [(plain, 1)].into_iter().chain(json.map(|json| (json, 97))) {
                for saved in as_saved(&answer) {
                    let again = read(&saved, &question).unwrap();
                    assert_eq!(
                        SlurmReport { name: report.name.clone(), cpus: report.cpus.clone(), ..again },
                        report,
                        "{}",
                        row[0]
                    );
                }
                for length in (0..answer.len()).step_by(step) {
                    assert_eq!(
                        amount(&answer[..length], question).unwrap_or(booked),
                        booked,
                        "{} at {length}",
                        row[0]
                    );
                }
            }
        }
    }
}

#[test]
fn a_hook_reads_every_sealed_capture_as_booked_does_and_never_wrong_when_cut() {
    for row in index("slurm") {
        for (node, _) in row[3].split(' ').filter_map(|pair| pair.split_once('=')) {
            let question = JobOnNode { job: row[1].parse().unwrap(), node, resource: &row[2] };
            let plain = text(&format!("slurm/{}.txt", row[0]));
            let report = read(plain.as_bytes(), &question).unwrap();
            let answer = plain.replace("SubmitTime=", &format!("SubmitTime=%{SECRET:016x} ")).into_bytes();
            assert_eq!(Seal::new(SECRET).read(&answer, &question).as_ref(), Ok(&report), "{}", row[0]);
            for length in 0..answer.len() {
                let cut = Seal::new(SECRET).read(&answer[..length], &question);
                assert!(cut.is_err() || cut.as_ref() == Ok(&report), "{} at {length}", row[0]);
            }
        }
    }
}

#[test]
fn without_the_seal_a_hook_takes_only_one_plain_record() {
    let read = |answer: &[u8], question| Seal::new(SECRET).read(answer, question);
    assert_eq!(read(one_card().as_bytes(), &BOTH).unwrap().booking.amount, 1.0);
    assert_eq!(read(&capture("slurm/22.05/named-name-record.txt"), &CARDS), Err(ScontrolError::Unsealed));
    let json = read(&capture("slurm/24.11/shard-3.json"), &CARDS);
    assert!(matches!(json, Err(ScontrolError::Unexpected { .. })), "{json:?}");
}

#[test]
fn reports_the_asked_part_of_a_heterogeneous_job() {
    let expected = SlurmReport {
        has_gres: true,
        cpus: "0".into(),
        booking: Booking { amount: 2.0, ..Booking::default() },
        owner_uid: Some(65534),
        name: "job.sh".to_owned(),
        is_batch: true,
        may_requeue: true,
        batch_host: Some("n2".to_owned()),
        part: Some(JobPart::Component { leader: 10, offset: 1 }),
        partition: "main".to_owned(),
        node_count: 1,
        required_nodes: "n2".to_owned(),
        excluded_nodes: "n1".to_owned(),
        restarts: 0,
    };
    let answer = capture("slurm/22.05/named-het-0.txt");
    assert_eq!(read(&answer, &JobOnNode { job: 11, node: "n2", ..CARDS }).as_ref(), Ok(&expected));
    assert!(expected.requires("n2") && !expected.requires("n1"));
    assert!(matches!(
        amount(&answer, JobOnNode { job: 10, node: "n2", ..CARDS }),
        Err(ScontrolError::NotOnNode { .. })
    ));
}

#[test]
fn a_name_that_forges_a_whole_record_needs_the_seal() {
    assert_eq!(amount(capture("slurm/22.05/named-name-record.txt"), CARDS), Err(ScontrolError::Ambiguous));
    let (seal, answer) = (Seal::new(SECRET), capture("slurm/22.05/named-name-record-sealed.txt"));
    assert_eq!(seal.variable(), ("SLURM_TIME_FORMAT", "%%0123456789abcdef".to_owned()));
    let report = seal.read(&answer, &CARDS).unwrap();
    assert_eq!((report.booking.amount, report.owner_uid), (1.0, None));
    assert_eq!(seal.is_on_node(&answer, 1, "n1"), Ok(Some(0)));
}

#[test]
fn a_record_forged_in_any_field_never_misleads() {
    for field in ["JobName=", "MCS_label=", "Command=", "WorkDir=", "StdOut="] {
        for heading in ["", "\n\nJobId=7 JobName=x", "\n\nJobId=8 ArrayJobId=7 ArrayTaskId=1 JobName=x"] {
            let forged = format!("{field}{0}{heading}{0} ", forged_record());
            let unsealed = amount(one_card().replace(field, &forged), BOTH);
            assert!(matches!(unsealed, Ok(1.0) | Err(ScontrolError::Ambiguous)), "{field}: {unsealed:?}");
            let report =
                Seal::new(SECRET).read(sealed(&one_card()).replace(field, &forged).as_bytes(), &BOTH);
            assert_eq!(report.unwrap().booking.amount, 1.0, "{field}");
        }
    }
}

#[test]
fn text_inside_the_body_cannot_end_it_early() {
    let forged =
        "BatchFeatures=a&| NumNodes=1 Socks/Node=* Nodes=n1 GRES=cards(CNT:4) MinCPUsNode=1 BatchHost=";
    let answer = sealed(&one_card()).replace("BatchHost=", forged);
    assert_eq!(amount(&answer, BOTH), Err(ScontrolError::Ambiguous));
    assert_eq!(Seal::new(SECRET).read(answer.as_bytes(), &BOTH), Err(ScontrolError::Ambiguous));
    assert_eq!(amount(one_card().replace("BatchHost=", "BatchFeatures=a BatchHost="), BOTH), Ok(1.0));
}

#[test]
fn failures_are_never_zero() {
    let without_details = one_card().replace("Nodes=n1 CPU_IDs=0 Mem=0 GRES=", "");
    assert_eq!(amount(without_details, BOTH), Err(ScontrolError::NoDetails("n1".to_owned())));
    assert_eq!(amount("", BOTH), Err(ScontrolError::Empty));
    assert_eq!(amount(one_card(), CARDS), Err(ScontrolError::OtherJob(1)));
    for state in ["COMPLETING", "CANCELLED"] {
        let ended = one_card().replace("RUNNING", state).replace("gpumem(CNT:8589934592),cards(CNT:1)", "");
        assert!(matches!(amount(ended, BOTH), Err(ScontrolError::NotRunning { .. })), "{state}");
    }
}

#[test]
fn a_job_has_left_only_when_the_controller_says_so() {
    let in_state = |state| one_card().replace("RUNNING", state).replace("Restarts=0", "Restarts=2");
    for state in ["RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "YET_TO_BE_INVENTED"] {
        assert_eq!(Seal::new(SECRET).is_on_node(in_state(state).as_bytes(), 7, "n1"), Ok(Some(2)));
        assert_eq!(Seal::new(SECRET).is_on_node(in_state(state).as_bytes(), 7, "n2"), Ok(None));
    }
    assert_eq!(Seal::new(SECRET).is_on_node(in_state("TIMEOUT").as_bytes(), 7, "n1"), Ok(None));
    assert_eq!(
        Seal::new(SECRET).is_on_node(b"slurm_load_jobs error: Invalid job id specified", 7, "n1"),
        Ok(None)
    );
    assert!(
        Seal::new(SECRET)
            .is_on_node(b"slurm_load_jobs error: Unable to contact slurm controller", 7, "n1")
            .is_err()
    );
    let no_controller = capture("slurm/24.11/no-controller.json");
    assert!(Seal::new(SECRET).is_on_node(&no_controller, 7, "n1").is_err());
    assert_eq!(amount(no_controller, BOTH), Err(ScontrolError::NoJobs));
}

#[test]
fn finds_one_of_4000_nodes() {
    let details: String =
        (1..=4000).map(|n| format!("Nodes=n{n} CPU_IDs=0 Mem=0 GRES=cards(CNT:{n})\n")).collect();
    let answer = one_card().replace("NodeList=n1", "NodeList=n[1-4000]").replace("Nodes=n1 ", &details);
    assert_eq!(amount(answer, JobOnNode { node: "n3999", ..BOTH }), Ok(3999.0));
}

#[test]
fn counts_the_nodes_that_could_take_the_job() {
    let nodes = capture("slurm/22.05/show-node.txt");
    let count = |from, to| {
        let report = read(one_card().replace(from, to).as_bytes(), &BOTH).unwrap();
        count_other_nodes(&nodes, &report, &BOTH)
    };
    assert_eq!(count("cards(CNT:1)", "cards(CNT:4)"), Ok(2));
    assert_eq!(count("cards(CNT:1)", "cards(CNT:5)"), Ok(0));
    assert_eq!(count("cards(CNT:1)", "cards:a100(CNT:1)"), Ok(0));
    assert_eq!(count("ExcNodeList=(null)", "ExcNodeList=x n[3-999999999]"), Ok(1));
    assert_eq!(count("Partition=main", "Partition=other"), Ok(0));
    assert_eq!(count_other_nodes(&nodes[..60], &SlurmReport::default(), &BOTH), Err(ScontrolError::CutOff));
}

proptest::proptest! {
    #[test]
    fn no_text_in_a_name_changes_the_grant(name in "(JobState=|MinCPUsNode=|UserId=|MCS_label=|Priority=|Nodes=n1|GRES=cards|JobId=7|[ \né(1)]){0,70}") {
        let answer = one_card().replace("JobName=", &format!("JobName={name}"));
        proptest::prop_assert_eq!(amount(&answer, BOTH), Ok(1.0));
        let report = Seal::new(SECRET).read(sealed(&answer).as_bytes(), &BOTH);
        proptest::prop_assert_eq!(report.map(|report| report.booking.amount), Ok(1.0));
    }
}

#[test]
fn the_line_that_slurm_26_puts_after_the_name_is_no_part_of_it() {
    let answer = String::from_utf8(capture("slurm/22.05/named-2.txt")).unwrap();
    let answer = answer.replace("   UserId=", "   SLUID=s90SMBBT4G0C00\n   UserId=");
    assert_eq!(read(answer.as_bytes(), &JobOnNode { job: 3, ..CARDS }).unwrap().name, "job.sh");
}
