//! A compiled JMESPath expression, which may itself hold placeholders.

use std::borrow::Cow;

use serde_json::Value;

use super::{
    Error, Reads, Scope,
    ast::Tree,
    error::{excerpt, hint_for_absent},
    eval::{Current, Evaluator, Stop},
    parse::parse,
    placeholder::{self, Piece},
    reads::Analysis,
    splice::{Landing, Outline, STAND_IN},
};

const MAX_EXPRESSION_BYTES: usize = 16 << 10;
const MAX_PLACEHOLDER_DEPTH: usize = 8;

/// Bare JMESPath, as in `jmesPath:` and a foreach `list:`.
#[derive(Debug, Clone)]
pub struct Query {
    /// The start of the text, for messages.
    label: String,
    /// With placeholders, this is the tree of a sample and serves only to find reads.
    tree: Tree,
    gaps: Vec<Gap>,
    /// The code after the last gap.
    tail: String,
}

#[derive(Debug, Clone)]
struct Gap {
    code_before: String,
    landing: Landing,
    filler: Query,
}

/// Gives the expression that `{{@}}` stands for.
pub(super) type Here<'h> = &'h dyn Fn() -> Result<String, Error>;

impl Query {
    pub fn compile(text: &str) -> Result<Query, Error> {
        Self::compile_nested(text, None, 0)
    }

    /// Evaluates with the scope's variables as the root names.
    pub fn search(&self, scope: &dyn Scope) -> Result<Value, Error> {
        scope.budget().keep_result(|| self.value(scope))
    }

    /// Evaluates with `data` as the root. Placeholders still use the scope.
    pub fn search_in(&self, data: &Value, scope: &dyn Scope) -> Result<Value, Error> {
        scope
            .budget()
            .keep_result(|| self.evaluate(Current::Value(data), scope, |found| scope.budget().make_owned(found)))
    }

    pub(super) fn label(&self) -> &str {
        &self.label
    }

    pub fn has_placeholders(&self) -> bool {
        !self.gaps.is_empty()
    }

    /// Adds what [`Self::search`] may read from the scope.
    pub fn reads(&self, out: &mut Reads) {
        Analysis::of(&self.tree).add_to(out);
        self.placeholder_reads(out);
    }

    /// Adds what [`Self::search_in`] may read from the scope.
    pub fn placeholder_reads(&self, out: &mut Reads) {
        self.gaps.iter().for_each(|gap| gap.filler.reads(out));
    }

    /// The paths that [`Self::search_in`] may read in each object of a Kubernetes list. `None` if it may read all of one.
    pub fn item_reads(&self) -> Option<Vec<Vec<String>>> {
        Analysis::of_items(&self.tree)
    }

    /// Compiles the body of a placeholder that is inside `depth` others.
    pub(super) fn compile_placeholder(body: &str, here: Option<Here<'_>>, depth: usize) -> Result<Query, Error> {
        if depth == MAX_PLACEHOLDER_DEPTH {
            return Err(Error::Limit(format!("placeholders are nested more than {MAX_PLACEHOLDER_DEPTH} levels deep")));
        }
        let query = match here {
            Some(here) if body == "@" => Self::without_gaps(&here()?)?,
            _ => Self::compile_nested(body, here, depth + 1)?,
        };
        if Analysis::of(&query.tree).needs_whole_scope {
            return Err(query.explain(Stop::WholeScope));
        }
        Ok(query)
    }

    fn compile_nested(text: &str, here: Option<Here<'_>>, depth: usize) -> Result<Query, Error> {
        if text.len() > MAX_EXPRESSION_BYTES {
            let limit = MAX_EXPRESSION_BYTES >> 10;
            return Err(Error::Limit(format!("an expression is longer than {limit} KiB: `{}`", excerpt(text))));
        }
        let pieces = placeholder::split(text);
        if let [Piece::Text(code)] = pieces.as_slice() {
            return Self::without_gaps(code);
        }
        let outline = Outline::of(&pieces);
        let label = excerpt(text.trim());
        let tree = parse_labelled(&outline.sample(), &label)?;
        let gaps = outline.gaps.into_iter().map(|(code_before, landing, body)| {
            Ok(Gap { code_before, landing, filler: Self::compile_placeholder(body, here, depth)? })
        });
        Ok(Self { label, tree, gaps: gaps.collect::<Result<_, Error>>()?, tail: outline.tail })
    }

    fn without_gaps(code: &str) -> Result<Query, Error> {
        let label = excerpt(code.trim());
        Ok(Self { tree: parse_labelled(code, &label)?, label, gaps: Vec::new(), tail: String::new() })
    }

    /// Like [`Self::search`], but the result is charged as a working value.
    pub(super) fn value(&self, scope: &dyn Scope) -> Result<Value, Error> {
        self.inspect(scope, |found| scope.budget().make_owned(found))
    }

    /// Lends the result of a search, which spares a copy when it is a part of a variable.
    pub(super) fn inspect<T>(
        &self,
        scope: &dyn Scope,
        take: impl FnOnce(Cow<'_, Value>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.evaluate(Current::Scope, scope, take)
    }

    fn evaluate<T>(
        &self,
        root: Current<'_>,
        scope: &dyn Scope,
        take: impl FnOnce(Cow<'_, Value>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let tree = if self.gaps.is_empty() { Cow::Borrowed(&self.tree) } else { Cow::Owned(self.fill_gaps(scope)?) };
        scope.budget().spend(tree.names / 8)?;
        let evaluator = Evaluator::new(&tree, scope);
        take(evaluator.eval(&tree.root, root).map_err(|stop| self.explain(stop))?)
    }

    fn fill_gaps(&self, scope: &dyn Scope) -> Result<Tree, Error> {
        let budget = scope.budget();
        let mut code = String::new();
        // Quoted data becomes one token, but any other byte can become a node of the tree.
        let mut syntax_bytes = self.tail.len();
        for Gap { code_before, landing, filler } in &self.gaps {
            code.push_str(code_before);
            let start = code.len();
            filler.inspect(scope, |found| {
                landing.insert(&found, &mut code, budget).map_err(|error| match error {
                    Error::Type(reason) => Error::Type(format!("in `{}`, `{}` {reason}", self.label, filler.label)),
                    other => other,
                })?;
                let is_name = matches!(landing, Landing::Name | Landing::Operand) && found.is_string();
                syntax_bytes += code_before.len() + if is_name { code.len() - start } else { 0 };
                Ok(())
            })?;
        }
        code.push_str(&self.tail);
        budget.spend(syntax_bytes)?;
        budget.allocate(syntax_bytes * size_of::<jpx_core::ast::Ast>())?;
        // The parser's own message would quote what was inserted.
        parse(&code).map_err(|error| match error {
            Error::Limit(_) => error,
            _ => Error::Type(format!("`{}` is not valid JMESPath once its placeholders are filled in", self.label)),
        })
    }

    fn explain(&self, stop: Stop) -> Error {
        let label = &self.label;
        match stop {
            Stop::UnknownKey(key) if self.gaps.is_empty() => {
                let hint = if &*key == "namespace" { hint_for_absent(label) } else { "" };
                Error::UnknownKey(format!("unknown key \"{}\" in `{label}`{hint}", excerpt(&key)))
            }
            // The key may be inserted data.
            Stop::UnknownKey(_) => Error::UnknownKey(format!("unknown key in `{label}`")),
            Stop::Refused(reason) => Error::Type(format!("{reason} in `{label}`")),
            Stop::WholeScope => Error::Syntax(format!(
                "`{label}` uses all variables as one value; start from a name, such as request.object"
            )),
            Stop::Fatal(error) => error,
        }
    }
}

fn parse_labelled(code: &str, label: &str) -> Result<Tree, Error> {
    parse(code).map_err(|error| match error {
        Error::Syntax(reason) => Error::Syntax(format!("{} in `{label}`", reason.replace(STAND_IN, "{{...}}"))),
        other => other,
    })
}
