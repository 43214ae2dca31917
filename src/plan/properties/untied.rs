//! The declarations that could let the shards do a join which they now cannot.

use super::distribution::distribution_keys;
use crate::plan::context::Context;
use crate::plan::layout::Place;
use crate::plan::tree::*;
use crate::sql::Table;

const MOST_LINES: usize = 3;

impl Context<'_> {
    /// Sentences, each with the lines to add to the settings. Only the operator can tell which is true.
    pub fn missing_declarations(&self, query: &Query) -> Vec<String> {
        let pairs = query.exprs().filter_map(Expr::equated_columns).flat_map(|(a, b)| [(a, b), (b, a)]);
        let mut found = Vec::new();
        for sentence in pairs.filter_map(|(from, to)| self.declarations(from, to)) {
            found.extend((!found.contains(&sentence) && found.len() < MOST_LINES).then_some(sentence));
        }
        found
    }

    fn declarations(&self, from: ColumnId, to: ColumnId) -> Option<String> {
        let [(own, column, own_rules), (other, key, other_rules)] =
            [self.sharded_column(from)?, self.sharded_column(to)?];
        let layout = self.facts.layout;
        let is_unique = other.unique_keys.iter().any(|unique| unique == std::slice::from_ref(key));
        let is_settled =
            own_rules.iter().any(|rule| other_rules.contains(rule)) || layout.is_reference((own, column), (other, key));
        if !is_unique || is_settled || !self.are_alike(from, to) {
            return None;
        }
        let line = |kind: &str, known: &[(Place, Place)]| {
            let earlier = known.iter().filter(|((table, _), _)| layout.names_for(own).any(|name| name == table));
            let earlier: String =
                earlier.map(|((_, column), (table, key))| format!("{column}:{table}.{key}, ")).collect();
            format!("riffle.table.{}.{kind}={earlier}{column}:{}.{key}", own.name, other.name)
        };
        let (own_name, other_name) = (&own.name, &other.name);
        let mut sentence = format!(
            "if each row of {own_name} is on the shard of its row of {other_name}, add `{}`; if that row exists but may be anywhere, add `{}`",
            line("parent", &layout.parents),
            line("references", &layout.references)
        );
        if layout.names_for(other).next().is_none() {
            sentence +=
                &format!("; if every shard has all of {other_name}, add `riffle.table.{other_name}.replicated=true`");
        }
        Some(sentence)
    }

    /// Its table, its name and the rules that it follows.
    fn sharded_column(&self, id: ColumnId) -> Option<(&Table, &String, Vec<String>)> {
        let relation = Some(self.relation(id.relation)).filter(|relation| matches!(relation.home, Home::Sharded(_)))?;
        let rules = distribution_keys(relation).into_iter().filter(|key| key.value == id.index).map(|key| key.rule);
        Some((relation.table?, &relation.table?.columns.get(id.index)?.name, rules.collect()))
    }
}
