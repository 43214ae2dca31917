//! What planning gives.

use super::print::{Audience, Coordinator, Fragment, Gather, Inputs, Routing, Rows, Scalar, Verbatim};
use crate::sql::{Table, Volatility};

#[derive(Clone, Debug)]
pub struct Plan {
    pub method: Method,
    /// Gives one row, with the values of subqueries that the method's filters need.
    pub scalars: Option<Coordinator>,
    /// Rows that are counted first. The method then only shows their number.
    pub counted: Option<Coordinator>,
    pub routing: Option<Routing>,
    /// What the operator could declare to make it cheaper.
    pub advice: Vec<String>,
    pub shape: &'static str,
    pub reason: &'static str,
    /// The rules that changed the tree, in the order in which they first did.
    pub rules: Vec<&'static str>,
    /// The worst volatility of anything in the query, and of what chooses and orders its rows.
    pub volatility: Volatility,
    pub row_volatility: Volatility,
}

#[derive(Clone, Debug)]
pub enum Method {
    Rows(Rows),
    Coordinator(Coordinator),
    Verbatim(Verbatim),
}

/// The plans to try, best first. One that Riffle or a shard refuses gives way to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    Ambitious,
    /// Only tables' own rows are gathered.
    Plain,
    /// One shard runs the user's own text.
    LastResort,
}

impl Attempt {
    pub const ALL: [Self; 3] = [Self::Ambitious, Self::Plain, Self::LastResort];

    /// Its name, if it is not the first choice.
    pub fn fallback(self) -> Option<&'static str> {
        match self {
            Self::Ambitious => None,
            Self::Plain => Some("plain"),
            Self::LastResort => Some("last resort"),
        }
    }
}

impl Method {
    pub fn gather(&self) -> Option<&Gather> {
        match self {
            Self::Rows(_) => None,
            Self::Coordinator(Coordinator { gather, .. }) | Self::Verbatim(Verbatim { gather, .. }) => Some(gather),
        }
    }
}

impl Plan {
    /// Every query that the coordinator runs on fragments.
    pub fn coordinators(&self) -> impl Iterator<Item = &Coordinator> {
        let own = if let Method::Coordinator(coordinator) = &self.method { Some(coordinator) } else { None };
        self.scalars.iter().chain(&self.counted).chain(own).flat_map(Coordinator::all)
    }

    pub fn gathers(&self) -> impl Iterator<Item = &Gather> {
        let own = if let Method::Verbatim(verbatim) = &self.method { Some(&verbatim.gather) } else { None };
        self.coordinators().map(|coordinator| &coordinator.gather).chain(own)
    }

    /// Those of all its statements that read sharded rows.
    pub fn audiences(&self) -> impl Iterator<Item = &Audience> {
        let own = if let Method::Rows(rows) = &self.method { rows.is_sharded.then_some(&rows.audience) } else { None };
        self.gathers().flat_map(|gather| &gather.fragments).map(Fragment::audience).chain(own)
    }

    pub(super) fn statements_that_read(&self, table: &Table) -> usize {
        let own = if let Method::Rows(rows) = &self.method { Some(rows.template()) } else { None };
        let templates = self.gathers().flat_map(|gather| &gather.fragments).map(Fragment::template).chain(own);
        templates.filter(|template| template.tables().any(|read| read.full.name == table.name.name)).count()
    }

    /// Adds the plan's scalars, with no values yet.
    pub fn with_scalars(&self, inputs: Inputs) -> Inputs {
        let types = self.scalars.iter().flat_map(|scalars| &scalars.output_types);
        Inputs { scalars: types.map(|ty| Scalar { ty: ty.clone(), value: None }).collect(), ..inputs }
    }

    pub fn size_bytes(&self) -> usize {
        let own = match &self.method {
            Method::Rows(rows) => rows.size_bytes(),
            Method::Coordinator(coordinator) => coordinator.size_bytes(),
            Method::Verbatim(verbatim) => verbatim.size_bytes(),
        };
        own + self.scalars.iter().chain(&self.counted).map(Coordinator::size_bytes).sum::<usize>()
    }
}
