//! A template as `python/tokpool/_templates/lowering.py` writes it: Jinja2's own tree, with each variable given a slot.

use std::ops::Range;

use foldhash::HashSet;
use serde::Deserialize;

pub type Slot = usize;

#[derive(Deserialize)]
pub struct Program {
    pub root: Block,
    pub macros: Vec<Macro>,
    pub slots: usize,
    /// The attributes that strings, numbers, lists and generators have in this Python.
    pub attributes: HashSet<String>,
    /// The code points at which this Python's `isprintable` changes, from false on. It is not known past the last.
    pub printable: Vec<u32>,
}

/// Statements with a scope of their own.
#[derive(Deserialize)]
pub struct Block {
    /// How each variable starts. The others are parameters.
    pub starts: Vec<(Slot, Start)>,
    pub body: Vec<Statement>,
}

#[derive(Deserialize)]
pub enum Start {
    Undefined,
    /// As the template's argument or the global of this name.
    Given(String),
    Outer(Slot),
}

#[derive(Deserialize)]
pub struct Macro {
    pub parameters: Vec<Parameter>,
    pub block: Block,
    /// Its own, which a call saves and restores.
    pub slots: Range<Slot>,
}

#[derive(Deserialize)]
pub struct Parameter {
    pub name: String,
    pub slot: Slot,
    pub default: Option<Expr>,
}

#[derive(Deserialize)]
pub enum Target {
    Slot(Slot),
    Attribute(Slot, String),
    Unpack(Vec<Target>),
}

#[derive(Deserialize)]
pub struct For {
    pub items: Expr,
    pub target: Target,
    /// Where `loop` goes, if the body uses it.
    pub state: Option<Slot>,
    pub filter: Option<LoopFilter>,
    pub block: Block,
    pub otherwise: Block,
}

#[derive(Deserialize)]
pub struct LoopFilter {
    pub target: Target,
    pub starts: Vec<(Slot, Start)>,
    pub test: Expr,
}

#[derive(Deserialize)]
pub enum Statement {
    Print(Vec<Expr>),
    /// The first branch whose test holds.
    If(Vec<(Expr, Vec<Statement>)>),
    For(Box<For>),
    Assign(Target, Expr),
    /// `{% generation %}`, which marks what the assistant wrote.
    Generation(Block),
    Break,
    Continue,
    Unknown,
}

#[derive(Deserialize)]
pub struct Arguments {
    pub positional: Vec<Expr>,
    pub named: Vec<(String, Expr)>,
}

#[derive(Deserialize)]
pub enum Expr {
    None,
    Undefined,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(String),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    Dict(Vec<(Expr, Expr)>),
    Load(Slot),
    Macro(usize),
    /// The text of a block.
    Captured(Box<Block>),
    Attribute(Box<Expr>, String),
    Item(Box<[Expr; 2]>),
    /// The value, the start, the stop and the step.
    Slice(Box<[Expr; 4]>),
    Call(Box<Expr>, Arguments),
    Filter(Box<Expr>, String, Arguments),
    Test(Box<Expr>, String, Arguments),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    And(Box<[Expr; 2]>),
    Or(Box<[Expr; 2]>),
    /// The test, and the two results.
    Choose(Box<[Expr; 3]>),
    /// A chain of `+`.
    Add(Vec<Expr>),
    Arithmetic(Operator, Box<[Expr; 2]>),
    Concat(Vec<Expr>),
    /// Each comparison has the name of the test that does the same.
    Compare(Box<Expr>, Vec<(String, Expr)>),
    Unknown,
}

#[derive(Clone, Copy, Deserialize)]
pub enum Operator {
    Sub,
    Mul,
    Div,
    FloorDiv,
    Mod,
}
