//! Compares plans with those recorded in `tests/plans`, where each query is a line that starts with `> `.
//!
//! After a change that is meant to alter them, or to add a query, run with `UPDATE_PLANS=1` and read the diff.

use super::shop::Shop;
use crate::plan::print::{Fetch, Gather};
use crate::plan::template::{Piece, Sql, sql};
use crate::plan::{Attempt, Limits, Method, Plan, Text};
use crate::sql::Dialect;

fn shown(dialect: Dialect, template: &Sql) -> String {
    let gap = |piece: &Piece| match piece {
        Piece::Param(index) => Some(format!("${}", index + 1)),
        Piece::Scalar(index) => Some(format!("<scalar {}>", index + 1)),
        Piece::Rows(index) => Some(format!("<fragment {}>", index + 1)),
        Piece::Literal(slot) => Some(format!("<literal {slot}>")),
        Piece::Shard => Some("<shard>".to_owned()),
        Piece::Total => Some("<total>".to_owned()),
        Piece::TypeOf { .. } => Some("<its type>".to_owned()),
        Piece::Text(_) | Piece::Table(_) | Piece::Value(_) => None,
    };
    let text = template.filled(|piece| gap(piece).map(|text| sql!("{}", text))).readable();
    // Quotes and Riffle's prefix only make a diff harder to read.
    text.replace(&dialect.quote("")[..1], "").replace("riffle_", "_")
}

fn fragments(dialect: Dialect, gather: &Gather, lines: &mut Vec<String>) {
    for (number, fragment) in (1..).zip(&gather.fragments) {
        let (how, template) = match &fragment.fetch {
            Fetch::Scatter(_) => ("", fragment.template()),
            Fetch::Page(rows, _) => (", one page", rows.outline(dialect)),
            Fetch::Leading(rows) if gather.is_pulled() => (", in batches", rows.outline(dialect)),
            Fetch::Leading(rows) => (", the request's page", rows.outline(dialect)),
        };
        lines.push(format!("fragment {number}{how}: {}", shown(dialect, &template)));
    }
}

fn outline(dialect: Dialect, plan: &Plan, lines: &mut Vec<String>) {
    lines.push(format!("{}, because {}", plan.shape, plan.reason));
    lines.extend((!plan.rules.is_empty()).then(|| format!("rules: {}", plan.rules.join(", "))));
    if let Some(scalars) = &plan.scalars {
        fragments(dialect, &scalars.gather, lines);
        lines.push(format!("scalars: {}", shown(dialect, &scalars.outline(dialect))));
    }
    lines.extend(plan.routing.iter().map(|routing| format!("routed by {} values", routing.keys.len())));
    plan.method.gather().into_iter().for_each(|gather| fragments(dialect, gather, lines));
    lines.extend(match &plan.method {
        Method::Rows(rows) => Some(format!("rows: {}", shown(dialect, &rows.outline(dialect)))),
        Method::Coordinator(coordinator) if coordinator.gather.sums.is_some() => {
            Some("added up by the broker".to_owned())
        }
        Method::Coordinator(coordinator) => {
            Some(format!("coordinator: {}", shown(dialect, &coordinator.outline(dialect))))
        }
        Method::Verbatim(verbatim) => {
            (!verbatim.shadows.is_empty()).then(|| format!("shadows: {}", shown(dialect, &verbatim.shadows)))
        }
    });
}

fn record(shop: &Shop, sql: &str) -> String {
    let mut lines = vec![format!("> {sql}")];
    for attempt in Attempt::ALL {
        match shop.plan(sql, attempt) {
            Ok(plan) => {
                lines.extend(attempt.fallback().map(|fallback| format!("FALLBACK: {fallback}")));
                outline(shop.dialect, &plan, &mut lines);
                break;
            }
            Err(refusal) => lines.push(format!("refused: {refusal}")),
        }
    }
    lines.dedup();
    let text = Text::read(shop.dialect, sql, Limits::new(&crate::Settings::new()));
    let literals = text.iter().flat_map(|text| text.literals.iter().enumerate());
    literals.fold(lines.join("\n") + "\n", |all, (slot, literal)| all.replace(&format!("<literal {slot}>"), literal))
}

fn assert_recorded(file: &str, shop: Shop) {
    let path = format!("{}/tests/plans/{file}.txt", env!("CARGO_MANIFEST_DIR"));
    let recorded = std::fs::read_to_string(&path).unwrap();
    let plans: Vec<String> =
        recorded.lines().filter_map(|line| line.strip_prefix("> ")).map(|sql| record(&shop, sql)).collect();
    if std::env::var_os("UPDATE_PLANS").is_some() {
        return std::fs::write(path, plans.join("\n")).unwrap();
    }
    assert!(plans.len() >= 200, "{path} has only {} queries", plans.len());
    for (plan, expected) in plans.iter().zip(recorded.split("\n\n")) {
        assert_eq!(plan.trim_end(), expected.trim_end(), "if this is meant, run again with UPDATE_PLANS=1");
    }
}

#[test]
fn postgres() {
    assert_recorded("postgres", Shop::on(Dialect::Postgres));
}

#[test]
fn mysql() {
    assert_recorded("mysql", Shop::on(Dialect::MySql));
}

#[test]
fn mariadb() {
    assert_recorded("mariadb", Shop { is_mariadb: true, ..Shop::on(Dialect::MySql) });
}

#[test]
fn sqlite() {
    assert_recorded("sqlite", Shop::on(Dialect::Sqlite));
}
