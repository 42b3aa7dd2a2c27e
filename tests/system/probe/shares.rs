//! How many holds fit on one GPU.

use crate::support::Sandbox;

#[test]
fn decimal_shares_that_add_up_to_one_all_fit() {
    for (share, count, recorded) in [("0.16666666666666666", 6, "1/6"), ("0.0078125", 128, "1/128")] {
        let (node, option) = (Sandbox::new(1), format!("--share {share}"));
        let _holders: Vec<_> = (0..count).map(|_| node.hold(&option)).collect();
        node.try_run("--share 0.000001").fails(75, "held by");
        let record = node.read(&format!("lock/pool/{}/record", node.locks("lock/pool")[0]));
        assert!(record.contains(&format!("{recorded:?}")), "{record}");
    }
}
