use super::shop::Shop;
use crate::ErrorKind;
use crate::plan::{Attempt, Method};
use crate::sql::Dialect;

fn chain_of_ctes(length: usize) -> String {
    let link = |n: usize| format!(", c{} AS (SELECT a.id FROM c{n} a JOIN c{n} b ON b.id = a.id + 1)", n + 1);
    format!("WITH c0 AS (SELECT id FROM orders){} SELECT id FROM c{length}", (0..length).map(link).collect::<String>())
}

#[test]
fn literals_reach_the_shards_as_written() {
    for (dialect, literals) in [
        (Dialect::Postgres, &["'it''''s'", r"E'a\'\n'", "$q$'$q$", r"U&'\00e9'", "1.50e+3"][..]),
        (Dialect::MySql, &[r"'a\\b\%'", r#""x""y""#, "0x1F", "x'00'"]),
        (Dialect::Sqlite, &[r"'a\'", "''''''", "x'00'"]),
    ] {
        for literal in literals {
            let plan = Shop::on(dialect).plan(&format!("SELECT {literal} FROM orders"), Attempt::Ambitious).unwrap();
            let Method::Rows(rows) = plan.method else { panic!("{literal} changed the shape") };
            let sent = rows.template().readable();
            assert!(sent.starts_with(&format!("SELECT ({literal}) AS")), "{sent}");
        }
    }
}

#[test]
fn a_chain_of_ctes_has_a_plan_of_its_own_size() {
    let plan = Shop::on(Dialect::Postgres).plan(&chain_of_ctes(40), Attempt::Ambitious).unwrap();
    assert_eq!(plan.method.gather().map(|gather| gather.fragments.len()), Some(1));
    assert!(plan.size_bytes() < 40 * 1024, "{}", plan.size_bytes());
}

#[test]
fn a_tree_that_must_be_copied_too_often_is_refused() {
    let refusal = Shop::on(Dialect::MySql).plan(&chain_of_ctes(40), Attempt::Ambitious).unwrap_err();
    assert!(refusal.kind() == ErrorKind::TooLarge && refusal.to_string().contains("maxTreeNodes"), "{refusal}");
}

#[test]
fn planning_stops_when_nobody_waits_for_it() {
    let shop = Shop::on(Dialect::Postgres);
    shop.abandoned.cancel();
    for attempt in Attempt::ALL {
        assert_eq!(shop.plan("SELECT id FROM orders", attempt).unwrap_err().kind(), ErrorKind::Cancelled);
    }
}

/// `mod.rs` lists the modules in the order in which they may use one another.
#[test]
fn imports_go_one_way() {
    let order: Vec<&str> =
        include_str!("../mod.rs").lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src/plan");
    for (at, module) in order.iter().enumerate() {
        let (files, prefix): (Vec<_>, _) = match root.join(module).read_dir() {
            Ok(folder) => (folder.map(|entry| entry.unwrap().path()).collect(), "plan::"),
            Err(_) => (vec![root.join(format!("{module}.rs"))], "super::"),
        };
        for file in files {
            let source = std::fs::read_to_string(&file).unwrap();
            let prefix = if file.ends_with("mod.rs") { "super::" } else { prefix };
            let later = order[at + 1..].iter().find(|later| source.contains(&format!("{prefix}{later}::")));
            assert_eq!(later, None, "{}", file.display());
        }
    }
}
