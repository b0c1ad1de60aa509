//! No text panics, and no message quotes data.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::{CLUSTER, SECRET, TestHost};
use crate::expr::cel::library::{Function, Style};
use crate::expr::cel::{Activation, Program, Uses, Variables, YamlTemplate};

const TOKENS: &str = "( ) (( )) [ ] { } . .? ? : , + - * / % ! == < in && || ' \" ''' ` \\ r b 0x 1 1u 1e .5 \
    \u{e9} \n // null true object variables has all map x Object cel.bind orValue _ `a`";
const OPERANDS: &str = "0 1 -1 3 9223372036854775807 -9223372036854775808 18446744073709551615u 0.5 -1e308 (0.0/0.0) \
    null true '' 'a' '\u{e9}\u{e9}' '%.3e%s%x' '\\\\' '-128:99' b'\\xff' [] [1,2.5] ['a',''] [[1],{}] {} \
    {'a':'b'} object object.data.password [object.data.password] optional.none() optional.of([1]) \
    timestamp('0001-01-01T00:00:00Z') timestamp('9999-12-31T23:59:59Z') duration('-2562047h47m16.854775808s') \
    quantity('170000000000E') semver('1.0.0') url('/') ip('::') cidr('::/0') image('a') format.date() \
    http.Client('') resource.Get('v1','s','','absent')";
const OPERATORS: &str = "+ - * / % == < in";

fn word(words: &'static str) -> impl Strategy<Value = &'static str> {
    select(words.split(' ').collect::<Vec<_>>())
}

fn call() -> impl Strategy<Value = String> {
    let functions: Vec<_> = Function::all().collect();
    (select(functions), prop::collection::vec(word(OPERANDS), 4)).prop_map(|(function, operands)| {
        let written = |count| match function.style {
            Style::Global => format!("{}({})", function.name, operands[..count].join(", ")),
            Style::Method => format!("({}).{}({})", operands[3], function.name, operands[..count.min(3)].join(", ")),
        };
        (0..=4).map(written).collect::<Vec<_>>().join(";")
    })
}

fn exercise(text: &str) {
    let (variables, host) = (Variables::default(), TestHost::default());
    let activation = Activation::new(&variables, &host);
    if let Ok(program) = Program::compile(text, &variables, CLUSTER) {
        program.uses(&variables, &mut Uses::default());
        if let Err(error) = activation.evaluate(&program) {
            assert!(!error.to_string().contains(SECRET), "{text} gave {error}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_tokens(tokens in prop::collection::vec(word(TOKENS), 0..10), separator in select(vec!["", " "])) {
        let text = tokens.join(separator);
        exercise(&text);
        let variables = Variables::default();
        if let Ok(template) = YamlTemplate::compile(&format!("a: |-\n  (( {text} ))"), true, &variables, CLUSTER) {
            let _ = Activation::new(&variables, &TestHost::default()).render(&template);
        }
    }

    #[test]
    fn any_arguments(calls in call()) {
        calls.split(';').for_each(exercise);
    }

    #[test]
    fn any_operands(left in word(OPERANDS), operator in word(OPERATORS), right in word(OPERANDS)) {
        exercise(&format!("{left} {operator} {right}"));
        exercise(&format!("-({left})[{right}]"));
    }
}
