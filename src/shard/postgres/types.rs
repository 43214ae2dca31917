//! What PostgreSQL says of a statement's columns and parameters.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_postgres::error::ErrorPosition;
use tokio_postgres::types::{Kind as PgKind, Type as PgType};

use super::{Link, decode, failure};
use crate::Result;
use crate::row::{Cell, Column, Compare, Kind, Row};
use crate::sql::{Description, Nesting, Sorting, Statement, Type, Wire, array_literal, column_name};

/// Built-in types never change, so a shard is asked about each once.
pub(super) type Known = Mutex<HashMap<(u32, i32), Type>>;

const MOST_KNOWN: usize = 4096;

/// A type can be sorted if it, or its element, has a B-tree operator class. Records may hold anything, and outside the
/// search path `>` would not be the type's own operator.
const TYPES: &str = "
    SELECT format_type(t.oid, wanted.modifier), t.typoutput::text, nullif(t.typsend::text, '-'), t.typlen,
        t.typcollation <> 0,
        scalar.typtype IN ('e', 'r', 'm') OR scalar.typtype = 'b' AND pg_type_is_visible(scalar.oid) AND EXISTS (
            SELECT FROM pg_opclass class JOIN pg_am am ON am.oid = class.opcmethod
            WHERE am.amname = 'btree' AND class.opcdefault AND (class.opcintype = scalar.oid OR class.opcintype IN (
                SELECT casttarget FROM pg_cast WHERE castsource = scalar.oid AND castmethod = 'b' AND castcontext = 'i')))
    FROM unnest($1::oid[], $2::int4[]) WITH ORDINALITY wanted (oid, modifier, place)
    JOIN pg_type t ON t.oid = wanted.oid
    JOIN pg_type scalar ON scalar.oid = CASE WHEN t.typcategory = 'A' AND t.typelem <> 0 THEN t.typelem ELSE t.oid END
    ORDER BY place";

/// Locales named like C.UTF-8 are left out: before glibc 2.35 they did not follow code points.
const IS_BYTEWISE: &str = "getdatabaseencoding() = 'UTF8' AND CASE c.collprovider
    WHEN 'd' THEN (SELECT CASE coalesce(to_jsonb(d) ->> 'datlocprovider', 'c') WHEN 'b' THEN true
        WHEN 'c' THEN d.datcollate IN ('C', 'POSIX') END FROM pg_database d WHERE d.datname = current_database())
    WHEN 'c' THEN c.collcollate IN ('C', 'POSIX') WHEN 'b' THEN true END";

/// PostgreSQL counts from 1.
fn byte_at_fault(link: &Link, error: &tokio_postgres::Error, text: &str) -> Option<usize> {
    let ErrorPosition::Original(position) = error.as_db_error()?.position()? else { return None };
    let before = (*position as usize).checked_sub(1)?;
    if link.counts_bytes {
        return Some(before);
    }
    text.char_indices().map(|(byte, _)| byte).chain([text.len()]).nth(before)
}

pub(super) async fn describe(link: &mut Link, statement: &Statement, declared: &[u32]) -> Result<Description> {
    let by_oid = |oid: &u32| PgType::new(String::new(), *oid, PgKind::Simple, String::new());
    let declared: Vec<PgType> = declared.iter().map(by_oid).collect();
    // PgBouncer keeps named statements by their text, and would give the columns from before a migration.
    let text = format!("/* {:x} */ {}", rand::random::<u64>(), statement.text);
    let prepared = link.runner.client.prepare_typed(&text, &declared).await.map_err(|error| {
        let byte =
            byte_at_fault(link, &error, &text).and_then(|byte| byte.checked_sub(text.len() - statement.text.len()));
        failure(error).with_clue(|clues| clues.statement_byte = byte)
    })?;
    let columns = prepared.columns().iter().map(|column| (column.type_(), column.type_modifier()));
    let wanted: Vec<(&PgType, i32)> = columns.chain(prepared.params().iter().map(|ty| (ty, -1))).collect();
    link.has_named_statements |= !wanted.iter().all(|(ty, _)| is_built_in(ty));
    let mut columns = look_up(link, &wanted).await?;
    let params = columns.split_off(prepared.columns().len());
    for (ty, column) in columns.iter_mut().zip(prepared.columns()) {
        ty.column.name = column.name().to_owned();
    }
    Ok(Description { columns, params })
}

pub(super) async fn describe_values(link: &mut Link, shape: &Statement) -> Result<Vec<Type>> {
    let mut types = describe(link, shape, &[]).await?.columns;
    let collatable: Vec<usize> = (0..types.len()).filter(|index| types[*index].collation.is_some()).collect();
    if collatable.is_empty() {
        return Ok(types);
    }
    let asked: Vec<String> = collatable.iter().map(|at| format!("pg_collation_for({})", column_name(*at))).collect();
    let text = format!(
        "SELECT found.name, {IS_BYTEWISE} FROM (SELECT) one LEFT JOIN ({}) shape ON false
         CROSS JOIN unnest(ARRAY[{}]) WITH ORDINALITY found (name, place)
         LEFT JOIN pg_collation c ON c.oid = to_regcollation(found.name) ORDER BY place",
        shape.text,
        asked.join(", ")
    );
    let collations = link.query(&Statement { text, ..shape.clone() }).await?;
    for (index, row) in collatable.into_iter().zip(collations.rows()) {
        let ty = &mut types[index];
        ty.collation = row.get(0).string();
        match PgType::from_oid(ty.wire.oid).filter(|_| row.flag(1)) {
            Some(PgType::TEXT | PgType::VARCHAR | PgType::NAME) => ty.sorting = Sorting::Broker(Compare::Plain),
            Some(PgType::BPCHAR) => ty.sorting = Sorting::Broker(Compare::TrimSpaces),
            _ => {}
        }
    }
    Ok(types)
}

fn is_built_in(ty: &PgType) -> bool {
    PgType::from_oid(ty.oid()).is_some()
}

async fn look_up(link: &Link, wanted: &[(&PgType, i32)]) -> Result<Vec<Type>> {
    let cached = |(ty, modifier): &(&PgType, i32)| link.known_types.lock().get(&(ty.oid(), *modifier)).cloned();
    if let Some(all) = wanted.iter().map(cached).collect() {
        return Ok(all);
    }
    let oids = array_literal(wanted.iter().map(|(ty, _)| Cell::Int(ty.oid().into())));
    let modifiers = array_literal(wanted.iter().map(|(_, modifier)| Cell::Int((*modifier).into())));
    let rows =
        link.query(&Statement { text: TYPES.into(), params: vec![oids, modifiers], ..Statement::default() }).await?;
    let types: Vec<Type> =
        wanted.iter().zip(rows.rows()).map(|((ty, modifier), row)| read(ty, *modifier, row)).collect();
    let mut known = link.known_types.lock();
    for ((ty, modifier), found) in wanted.iter().zip(&types) {
        if is_built_in(ty) && known.len() < MOST_KNOWN {
            known.insert((ty.oid(), *modifier), found.clone());
        }
    }
    Ok(types)
}

fn read(ty: &PgType, modifier: i32, row: Row<'_>) -> Type {
    let element = match ty.kind() {
        PgKind::Array(element) if !matches!(*ty, PgType::INT2_VECTOR | PgType::OID_VECTOR) => Some(element),
        _ => None,
    };
    let kind = decode::kind_of(element.unwrap_or(ty));
    let (cast, is_collatable) = (row.string(0), row.flag(4));
    let sorting = match kind {
        _ if !row.flag(5) => Sorting::Unknown,
        Some(kind) if element.is_none() && !is_collatable && kind != Kind::Json => Sorting::Broker(Compare::Plain),
        _ => Sorting::Shard,
    };
    Type {
        column: Column { array: element.is_some(), ..Column::new("", kind.unwrap_or(Kind::String), &cast) },
        cast,
        collation: is_collatable.then(|| "\"default\"".to_owned()),
        sorting,
        direct: kind.is_some(),
        is_json_text: false,
        has_explicit_collation: false,
        lossy_charset: None,
        wire: Wire {
            oid: ty.oid(),
            modifier,
            size: row.get(3).integer().unwrap_or(-1) as i16,
            output: row.string(1),
            send: row.string(2),
            nesting: nesting(ty),
            definition: None,
        },
    }
}

fn nesting(ty: &PgType) -> Nesting {
    let inner = |ty| Arc::new(nesting(ty));
    match ty.kind() {
        _ if *ty == PgType::RECORD => Nesting::Record,
        _ if *ty == PgType::RECORD_ARRAY => Nesting::Array(PgType::RECORD.oid(), inner(&PgType::RECORD)),
        _ if is_built_in(ty) => Nesting::Flat,
        PgKind::Array(element) => Nesting::Array(element.oid(), inner(element)),
        PgKind::Composite(fields) => {
            Nesting::Composite(fields.iter().map(|field| (field.type_().oid(), nesting(field.type_()))).collect())
        }
        PgKind::Domain(base) => nesting(base),
        PgKind::Range(bound) => Nesting::Range(inner(bound)),
        PgKind::Multirange(bound) => Nesting::Multirange(inner(bound)),
        _ => Nesting::Flat,
    }
}
