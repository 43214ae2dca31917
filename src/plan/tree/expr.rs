//! Scalar expressions.
//!
//! Parentheses are nodes, and the printer adds none. So a shard reads the user's operators in the user's own order, even
//! where the parser gave them another precedence than the engine does.

use std::sync::Arc;

use super::{Call, ColumnId, Query};
use crate::sql::affinity;

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Column(ColumnId),
    /// In ORDER BY, GROUP BY and DISTINCT ON: the SELECT's output at this place.
    Output(usize),
    Literal(Literal),
    Param(usize),
    /// The items of a long IN list, none of which reads the clock.
    Constants(Arc<[Chunk]>),
    /// The value of `count(*) OVER ()`, which the shards count beforehand.
    Total,
    /// The value of a subquery that runs before the rest.
    Scalar(usize),
    /// As in `count(*)`.
    Star,
    Nested(Box<Expr>),
    Unary(Prefix, Box<Expr>),
    Binary(Box<Expr>, Operator, Box<Expr>),
    IsNull {
        operand: Box<Expr>,
        negated: bool,
    },
    Between {
        operand: Box<Expr>,
        negated: bool,
        low: Box<Expr>,
        high: Box<Expr>,
    },
    InList {
        operand: Box<Expr>,
        negated: bool,
        items: Vec<Expr>,
    },
    InQuery {
        operand: Box<Expr>,
        negated: bool,
        query: Box<Query>,
    },
    Exists {
        negated: bool,
        query: Box<Query>,
    },
    /// A subquery that stands for its one row.
    Subquery(Box<Query>),
    /// A subquery after ANY, ALL or ARRAY.
    Rows(Box<Query>),
    Tuple(Vec<Expr>),
    Case(Box<Case>),
    Cast {
        operand: Box<Expr>,
        target: CastType,
        is_postfix: bool,
    },
    Collate(Box<Expr>, String),
    Call(Box<Call>),
    Special(Special),
    /// Bytes that differ for any two lists of values. Says which of the values may be MySQL's FLOAT.
    Digest(Vec<Expr>, Vec<bool>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Literal {
    pub kind: LiteralKind,
    /// Exactly as it was written.
    pub spelling: String,
    /// Its place among the literals that each request fills in. Only its type then holds for them all.
    pub slot: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LiteralKind {
    Null,
    Number,
    Text,
    /// Text such as `'now'`, which as a date or time depends on when it is read.
    Clock,
    /// A word such as `TRUE` or `current_user`.
    Word,
}

/// A run of the user's own text, or a parameter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Chunk {
    Text(String),
    Param(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Prefix {
    Not,
    Plus,
    Minus,
    Other(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operator {
    And,
    Or,
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
    Plus,
    Minus,
    Multiply,
    Divide,
    /// By its spelling. No analysis assumes anything of it.
    Other(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub operand: Option<Expr>,
    /// Each WHEN with its THEN.
    pub branches: Vec<[Expr; 2]>,
    pub otherwise: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CastType {
    Written(String),
    /// That of a fragment's column.
    Of {
        fragment: usize,
        column: usize,
    },
}

/// Operands among fixed words, as in `EXTRACT(YEAR FROM x)`. Its value depends on the operands alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Special {
    pub construct: Construct,
    /// Before, between and after the operands.
    pub words: Vec<String>,
    pub operands: Vec<Expr>,
}

/// What the analyses tell apart among special forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Construct {
    /// A test or operator with no parentheses of its own, such as LIKE.
    Infix,
    IsTrue,
    AtTimeZone,
    /// A literal with its type before it, as in `DATE '2024-01-01'`.
    TypedLiteral,
    /// It names a character set, as `_binary 'a'` and `CONVERT(a USING latin1)` do.
    Charset,
    Extract,
    /// FLOOR or CEIL.
    Rounding,
    /// SUBSTRING or TRIM.
    Excerpt,
    Other,
}

impl Special {
    /// `pattern` has a `{}` for each operand.
    pub fn of(construct: Construct, pattern: &str, operands: Vec<Expr>) -> Self {
        Self { construct, words: pattern.split("{}").map(str::to_owned).collect(), operands }
    }

    pub fn new(construct: Construct) -> Self {
        Self::of(construct, "", Vec::new())
    }

    pub fn word(mut self, word: impl AsRef<str>) -> Self {
        self.words.last_mut().expect("words outnumber operands").push_str(word.as_ref());
        self
    }

    pub fn operand(mut self, operand: Expr) -> Self {
        self.operands.push(operand);
        self.words.push(String::new());
        self
    }

    /// Adds the word and the operand, if there is one.
    pub fn optional(self, word: &str, operand: Option<Expr>) -> Self {
        match operand {
            Some(operand) => self.word(word).operand(operand),
            None => self,
        }
    }

    pub fn list(self, operands: impl IntoIterator<Item = Expr>) -> Self {
        let separated = operands.into_iter().zip(std::iter::once("").chain(std::iter::repeat(", ")));
        separated.fold(self, |special, (operand, separator)| special.word(separator).operand(operand))
    }
}

impl Operator {
    pub fn is_comparison(&self) -> bool {
        matches!(self, Self::Eq | Self::NotEq | Self::Lt | Self::LtEq | Self::Gt | Self::GtEq)
    }

    pub fn is_among(&self, spellings: &[&str]) -> bool {
        matches!(self, Self::Other(spelling) if spellings.contains(&spelling.as_str()))
    }
}

impl Expr {
    pub fn number(number: impl ToString) -> Self {
        Self::Literal(Literal { kind: LiteralKind::Number, spelling: number.to_string(), slot: None })
    }

    pub fn word(word: impl Into<String>) -> Self {
        Self::Literal(Literal { kind: LiteralKind::Word, spelling: word.into(), slot: None })
    }

    pub fn binary(self, operator: Operator, right: Self) -> Self {
        Self::Binary(Box::new(self), operator, Box::new(right))
    }

    pub fn cast(self, target: &str) -> Self {
        Self::Cast { operand: Box::new(self), target: CastType::Written(target.to_owned()), is_postfix: false }
    }

    /// NULL unless the condition holds.
    pub fn when(condition: Self, result: Self) -> Self {
        Self::Case(Box::new(Case { operand: None, branches: vec![[condition, result]], otherwise: None }))
    }

    pub fn unnested(&self) -> &Self {
        let mut expr = self;
        while let Self::Nested(inner) = expr {
            expr = inner;
        }
        expr
    }

    /// In parentheses, unless it needs none anywhere.
    pub fn enclosed(&self) -> Self {
        match self.unnested() {
            atom @ (Self::Column(_) | Self::Call(_) | Self::Subquery(_) | Self::Digest(..)) => atom.clone(),
            other => Self::Nested(Box::new(other.clone())),
        }
    }

    pub fn as_column(&self) -> Option<ColumnId> {
        if let Self::Column(column) = self.unnested() { Some(*column) } else { None }
    }

    pub fn as_call(&self) -> Option<&Call> {
        if let Self::Call(call) = self { Some(call) } else { None }
    }

    pub fn as_literal(&self, kind: LiteralKind) -> Option<&str> {
        match self {
            Self::Literal(literal) if literal.kind == kind && literal.slot.is_none() => Some(&literal.spelling),
            _ => None,
        }
    }

    pub fn is_call_of(&self, names: &[&str]) -> bool {
        self.as_call().is_some_and(|call| call.is_among(names))
    }

    pub fn is_special(&self, construct: Construct) -> bool {
        matches!(self, Self::Special(special) if special.construct == construct)
    }

    /// Whether it is a literal or a parameter, or stands for one.
    pub fn is_value(&self) -> bool {
        matches!(self, Self::Literal(_) | Self::Param(_) | Self::Constants(_) | Self::Total | Self::Scalar(_))
    }

    /// What is cast, if it is cast to a type of text. SQLite's rule fits the other engines' names too.
    pub fn cast_to_text(&self) -> Option<&Self> {
        let Self::Cast { operand, target: CastType::Written(target), .. } = self else { return None };
        (affinity(target) == "TEXT").then(|| operand.unnested())
    }

    pub fn equated(&self) -> Option<(&Self, &Self)> {
        let Self::Binary(left, Operator::Eq, right) = self.unnested() else { return None };
        Some((left.unnested(), right.unnested()))
    }

    pub fn equated_columns(&self) -> Option<(ColumnId, ColumnId)> {
        self.equated().and_then(|(left, right)| left.as_column().zip(right.as_column()))
    }

    /// The terms of an AND.
    pub fn conjuncts(&self) -> Vec<&Self> {
        self.terms(&Operator::And)
    }

    /// The terms of an OR.
    pub fn disjuncts(&self) -> Vec<&Self> {
        self.terms(&Operator::Or)
    }

    fn terms(&self, joiner: &Operator) -> Vec<&Self> {
        let (mut terms, mut open) = (Vec::new(), vec![self]);
        while let Some(expr) = open.pop() {
            match expr.unnested() {
                Self::Binary(left, operator, right) if operator == joiner => open.extend([&**right, &**left]),
                term => terms.push(term),
            }
        }
        terms
    }

    pub fn all_of(terms: impl IntoIterator<Item = Self>) -> Option<Self> {
        terms.into_iter().map(|term| term.enclosed()).reduce(|all, term| all.binary(Operator::And, term))
    }

    pub fn any_of(terms: impl IntoIterator<Item = Self>) -> Option<Self> {
        terms.into_iter().map(|term| term.enclosed()).reduce(|any, term| any.binary(Operator::Or, term))
    }
}
