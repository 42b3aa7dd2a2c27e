//! The tests of whole answers are in `commands/booked/scontrol`, where they compare both readers.

use super::gres;
use super::host_list::HostList;
use crate::model::booking::{Booking, Picked};
use crate::model::share::Share;

#[test]
fn host_lists_are_searched_without_expanding_them() {
    let position = |list, host| HostList::parse(list).unwrap().position(host);
    assert_eq!(position("a,n[1-999999999999],b", "b"), Some(1_000_000_000_000));
    assert_eq!(position("r[1-2]n[08-10,12]-ib", "r2n12-ib"), Some(7));
    assert_eq!(position("n1[0-9]0", "n130"), Some(3));
    for stranger in ["n8", "n008", "n11", "n", "n08x", "n99999999999999999999999"] {
        assert_eq!(position("n[08-10]", stranger), None, "{stranger}");
    }
    for broken in ["n[1-", "n[2-1]", "n[]", "n]", "n[[1]]", "n[1-2][3-4]"] {
        assert!(HostList::parse(broken).is_err(), "{broken}");
    }
}

#[test]
fn reads_every_form_of_gres() {
    let at = |positions: &[usize]| Some(Picked::Positions(positions.to_vec()));
    for (list, resource, amount, typed, picked) in [
        ("cards:a100(CNT:1),cards:2080(CNT:2)", "cards", 3.0, &[("2080", 2), ("a100", 1)][..], None),
        ("gpu:a100:3(IDX:0,2-3),gpumem(CNT:8G)", "gpu", 3.0, &[("a100", 3)], at(&[0, 2, 3])),
        ("gpu:l40:2(IDX:0-1),gpu:t4:0(IDX:)", "gpu", 2.0, &[("l40", 2)], at(&[0, 1])),
        ("cards:t4(CNT:0),shard:0(IDX:)", "cards", 0.0, &[], None),
        ("gpu:(null):1(IDX:1)", "gpu", 1.0, &[], at(&[1])),
        ("gpu:2080(IDX:0-1)", "gpu", 2.0, &[("2080", 2)], at(&[0, 1])),
        ("gpu:1(IDX:1)", "cards", 0.0, &[], at(&[1])),
        ("cards:2(IDX:0-1)", "cards", 2.0, &[], Some(Picked::OwnPositions(vec![0, 1]))),
        ("mps:50(IDX:1)", "gpu", 0.0, &[], Some(Picked::Parts(vec![1], None))),
        ("shard:3(0/4,3/4)", "gpu", 0.0, &[], Some(Picked::Parts(vec![1], Share::new(3, 4).ok()))),
    ] {
        let typed = typed.iter().map(|&(model, count)| (model.to_owned(), count)).collect();
        assert_eq!(
            gres::booking(list, resource),
            Ok(Booking { amount, typed, picked, ..Booking::default() }),
            "{list}"
        );
    }
    for broken in [
        "gpu:2(IDX:0-999999999)",
        "gpu:2(IDX:0-",
        "gpu(CNT:x)",
        "gpu(IDX:N/A)",
        "gpu:2(IDX:)",
        "gpu:1(NEW:1)",
    ] {
        assert!(gres::booking(broken, "gpu").is_err(), "{broken}");
    }
}

proptest::proptest! {
    #[test]
    fn no_gres_or_host_list_panics(list in "(gpu|shard|IDX:|CNT:|n|[0-9]{1,21}|[-:,/()\\[\\]éG]){0,12}") {
        let found = HostList::parse(&list).is_ok_and(|hosts| hosts.position("n1").is_some());
        proptest::prop_assert!(!found || list.contains('n'));
        let booking = gres::booking(&list, "gpu").unwrap_or_default();
        proptest::prop_assert!(booking.amount == 0.0 || list.contains("gpu"));
    }

    #[test]
    fn a_gres_list_gives_the_sum_of_its_types(counts in proptest::collection::vec(0..4_usize, 1..5)) {
        let mut total = 0;
        let items = counts.iter().enumerate().map(|(kind, &count)| {
            total += count;
            format!("gpu:type{kind}:{count}(IDX:{}),gpumem(CNT:8G)", crate::text::join(total - count..total, ","))
        });
        let booking = gres::booking(&crate::text::join(items, ","), "gpu").unwrap();
        let picked = (total > 0).then(|| Picked::Positions((0..total).collect()));
        proptest::prop_assert_eq!((booking.amount, booking.picked), (total as f64, picked));
    }
}
