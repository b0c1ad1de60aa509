use serde_json::json;

use super::{check_fails, check_true, evaluate};
use crate::expr::describe_image;

#[test]
fn strings() {
    check_true(&[
        "'abc'.contains('b') && 'abc'.startsWith('a') && 'abc'.endsWith('c') && ' a\\n'.trim() == 'a'",
        "'h\u{e9}llo'.charAt(1) == '\u{e9}' && 'a'.charAt(1) == '' && 'h\u{e9}llo'.substring(1, 3) == '\u{e9}l'",
        "'\u{e9}aba'.indexOf('a') == 1 && 'abab'.indexOf('a', 1) == 2 && 'a'.indexOf('z') == -1",
        "'abab'.lastIndexOf('ab') == 2 && 'abab'.lastIndexOf('ab', 1) == 0 && 'abc'.reverse() == 'cba'",
        "'aB'.lowerAscii() + 'aB'.upperAscii() == 'abAB' && 'aaa'.replace('a', 'b', 2) == 'bba'",
        "'a,b,c'.split(',') == ['a', 'b', 'c'] && 'a,b,c'.split(',', 2) == ['a', 'b,c'] && 'a'.split(',', 0) == []",
        "'abc'.split('', 2) == ['a', 'bc'] && ['a', 'b'].join() == 'ab' && ['a', 'b'].join('-') == 'a-b'",
        r#"strings.quote('a"\n') == '"a\\"\\n"' && jsonpatch.escapeKey('a/~') == 'a~1~0'"#,
        "'%s %d%% %.2f %e'.format(['a', 5, 1.005, 1500.0]) == 'a 5% 1.00 1.500000e+03'",
        "'%b %o %x %X'.format([5, 8, -255, 'z']) == '101 10 -ff 7A'",
        r#"'%s'.format([[1, 'a', {'k': null}]]) == '[1, "a", {"k":null}]'"#,
        "parseServiceAccount('system:serviceaccount:a:b') == {'Namespace': 'a', 'Name': 'b'}",
        "user.parseServiceAccount('alice').Name == ''",
    ]);
    check_fails(&[
        ("object.data.password.substring(9)", "substring(): argument 1 is not a position"),
        ("'abc'.substring(2, 1)", "after the end"),
        ("(1).trim()", "must be a string, not int"),
        ("'%d'.format([object.data.password])", "does not fit"),
        ("'%s'.format([])", "more clauses"),
        ("'%.999f'.format([1.0])", "valid format"),
    ]);
}

#[test]
fn regular_expressions() {
    check_true(&[
        "'a1'.matches('^[a-z]\\\\d$') && !matches('a', 'b')",
        "'a12b3'.find('[0-9]+') == '12' && 'a'.find('b') == '' && 'a12b3'.findAll('[0-9]+') == ['12', '3']",
        "'123'.findAll('.', 2) == ['1', '2'] && regex.extractAll('a=1 b=2', '=(.)') == ['1', '2']",
        "regex.extract('a=1', '=(.)').value() == '1' && !regex.extract('a', 'b').hasValue()",
        r"regex.replace('a-b c-d', '(.)-(.)', r'\2\\\1', 1) == r'b\a c-d'",
        "random().matches('^[0-9a-z]{8}$') && random.random('[A-C]{3}').matches('^[A-C]{3}$')",
    ]);
    check_fails(&[
        ("'a'.matches(object.data.password + '(')", "not a regular expression"),
        (r"regex.replace('a', 'a', r'\1')", "number of a group"),
        ("random('(')", "random(): argument 1"),
    ]);
    assert_eq!(evaluate("random()"), evaluate("random()"));
}

#[test]
fn lists_and_sets() {
    check_true(&[
        "[1, 2, 1].indexOf(1) == 0 && [1, 2, 1].lastIndexOf(1) == 2 && [1].indexOf(5) == -1",
        "[1, 2, 3].slice(1, 3) == [2, 3] && [1, 2].reverse() == [2, 1] && lists.range(3) == [0, 1, 2]",
        "[1, [2, [3]]].flatten() == [1, 2, [3]] && [1, [2, [3]]].flatten(2) == [1, 2, 3]",
        "[2, 1, 2].distinct() == [2, 1] && ['b', 'a'].sort() == ['a', 'b'] && [1, 2].sortBy(n, -n) == [2, 1]",
        "[1, 1, 2].isSorted() && ![2, 1].isSorted() && [1, 3].sum() == 4 && [].sum() == 0",
        "[2, 1, 3].min() == 1 && [2, 1, 3].max() == 3 && [1, 2].last().value() == 2 && ![].first().hasValue()",
        "sets.contains([1, 2], [2.0]) && sets.equivalent([1, 1], [1]) && !sets.intersects([1], [2])",
        "transform.listObjToMap([{'k': 'a'}], [{'v': 1}], 'k', 'v') == {'a': 1}",
    ]);
    check_fails(&[
        ("[1, 'a'].sort()", "order"),
        ("[1.0, 0.0 / 0.0].sort()", "order"),
        ("[].min()", "empty"),
        ("[1].slice(1, 0)", "bounds"),
        ("listObjToMap([{}], [], 'k', 'v')", "differ in length"),
    ]);
}

#[test]
fn math() {
    check_true(&[
        "math.greatest(1, 2.5, 2u) == 2.5 && math.least([3, 1]) == 1 && math.abs(-2) == 2 && math.sign(-0.5) == -1.0",
        "math.ceil(1.2) == 2.0 && math.floor(-1.2) == -2.0 && math.trunc(-1.8) == -1.0 && math.sqrt(9) == 3.0",
        "math.round(1.5) == 2.0 && math.round(3.14159, 2) == 3.14 && math.round(1250.0, -2) == 1300.0",
        "math.isNaN(0.0 / 0.0) && math.isInf(1.0 / 0.0) && math.isFinite(1.0)",
        "math.bitAnd(6, 3) == 2 && math.bitOr(6u, 3u) == 7u && math.bitXor(6, 3) == 5 && math.bitNot(0) == -1",
        "math.bitShiftLeft(1, 3) == 8 && math.bitShiftRight(-1, 63) == 1 && math.bitShiftLeft(1, 200) == 0",
    ]);
    check_fails(&[("math.abs(-9223372036854775808)", "out of range"), ("math.least('a')", "numbers")]);
}

#[test]
fn time() {
    check_true(&[
        "string(time.now()) == '2030-01-02T03:04:05.678Z' && time.now().getMilliseconds() == 678",
        "timestamp('2024-03-01T01:00:00+01:00') - duration('24h') == timestamp('2024-02-29T00:00:00Z')",
        "timestamp(60) - timestamp(0) == duration('1m') && int(timestamp(60)) == 60 && timestamp(1) > timestamp(0)",
        "duration('90m').getHours() == 1 && duration('90m').getMinutes() == 90 && string(-duration('1.5s')) == '-1.5s'",
        "cel.bind(t, time.now(), [t.getFullYear(), t.getMonth(), t.getDate(), t.getDayOfMonth()]) == [2030, 0, 2, 1]",
        "cel.bind(t, time.now(), [t.getDayOfWeek(), t.getDayOfYear(), t.getHours(), t.getSeconds()]) == [3, 1, 3, 5]",
        "time.now().getHours('America/New_York') == 22 && time.now().getMinutes('-00:30') == 34",
        "time.toCron(time.truncate(time.now(), duration('1h'))) == '0 3 2 1 3'",
    ]);
    check_fails(&[
        ("timestamp(object.data.password)", "RFC 3339"),
        ("timestamp('9999-12-31T23:59:59Z') + duration('1s')", "out of range"),
        ("time.now().getHours('Mars/Olympus')", "time zone"),
    ]);
}

#[test]
fn encodings() {
    check_true(&[
        "base64.encode(b'hi') == 'aGk=' && base64.decode('aGk=') == b'hi' && base64.decode('aGk') == b'hi'",
        "md5('a').startsWith('0cc175b9') && hash.sha1('a').startsWith('86f7e437')",
        "sha256('a').startsWith('ca978112')",
        r#"json.unmarshal('{"a": [1]}').a[0] + 1 == 2 && json.marshal({'b': 1, 'a': 'x'}) == '{"a":"x","b":1}'"#,
        "yaml.parse('a: [1, b]') == {'a': [1, 'b']} && gzip.decompress(gzip.compress('text')) == 'text'",
    ]);
    check_fails(&[
        ("json.unmarshal(object.data.password)", "json.unmarshal(): argument 1 is not valid JSON"),
        ("yaml.parse('[' + object.data.password)", "yaml.parse()"),
        ("x509.decode(object.data.password)", "x509.decode()"),
        ("gzip.decompress(bytes(object.data.password))", "not gzip"),
        ("base64.decode('*')", "not base64"),
    ]);
    let certificate = rcgen::generate_simple_self_signed(["example.com".to_owned()]).unwrap().cert.pem();
    assert_eq!(evaluate(&format!("x509.decode('''{certificate}''').DNSNames")), Ok(Some(json!(["example.com"]))));
}

#[test]
fn kubernetes_types() {
    check_true(&[
        "quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('1000m') == quantity('1') && !isQuantity('1x')",
        "quantity('1k').add(1).sub(quantity('2')).asInteger() == 999 && !quantity('1m').isInteger()",
        "quantity('-500m').asApproximateFloat() == -0.5 && quantity('-1').sign() == -1",
        "semver('1.2.3').compareTo(semver('1.10.0')) == -1 && semver('1.2.3-a').isLessThan(semver('1.2.3'))",
        "!isSemver('v1.2') && semver('v01.2', true) == semver('1.2.0') && semver('1.2.3').patch() == 3",
        "cel.bind(u, url('https://me@[::1]:80/a b?k=1&k=a+b#f'), [u.getScheme(), u.getHost(), u.getHostname(), \
         u.getPort(), u.getEscapedPath(), u.getQuery()]) \
         == ['https', '[::1]:80', '::1', '80', '/a%20b', {'k': ['1', 'a b']}]",
        "isURL('/path') && !isURL('example.com') && url('https://example.com').getEscapedPath() == ''",
        "ip('10.0.0.1').family() == 4 && ip('::1').isLoopback() && ip('10.0.0.1').isGlobalUnicast()",
        "ip('fe80::1').isLinkLocalUnicast() && ip('224.0.0.1').isLinkLocalMulticast() && ip('::').isUnspecified()",
        "!isIP('::ffff:1.2.3.4') && !isIP('01.2.3.4') && !ip.isCanonical('2001:DB8::1') && string(ip('::1')) == '::1'",
        "cidr('10.0.0.0/8').containsIP('10.1.1.1') && !cidr('10.0.0.0/16').containsCIDR(cidr('10.0.0.0/8'))",
        "cidr('10.1.1.1/8').masked() == cidr('10.0.0.0/8') && cidr('10.1.1.1/8').ip() == ip('10.1.1.1')",
        "cidr('::/64').prefixLength() == 64 && !isCIDR('10.0.0.0/33')",
        "!format.dns1123Label().validate('a-1').hasValue() && format.dns1123Label().validate('A').hasValue()",
        "!format.named('dns1035LabelPrefix').value().validate('a-').hasValue() && !format.named('x').hasValue()",
        "!format.qualifiedName().validate('a.io/B_c').hasValue() && format.uuid().validate('1').hasValue()",
    ]);
    check_fails(&[("quantity(object.data.password)", "not a quantity"), ("quantity('1m').asInteger()", "whole")]);
}

#[test]
fn images() {
    let digest = format!("sha256:{}", "a".repeat(64));
    check_true(&[
        "cel.bind(i, image('nginx'), [i.registry(), i.repository(), i.identifier(), i.digest()]) \
         == ['index.docker.io', 'library/nginx', 'latest', '']",
        "parseImageReference('r.io:5000/a/b:1').registry() == 'r.io:5000' && !isImage('NGINX')",
        &format!(
            "cel.bind(i, image('a/b@{digest}'), i.containsDigest() && i.identifier() == '{digest}' && i.tag() == '')"
        ),
    ]);
    let expected = json!({
        "registry": "r.io", "path": "a/b", "name": "b", "tag": "latest",
        "reference": "r.io/a/b:latest", "referenceWithTag": "r.io/a/b:latest",
    });
    assert_eq!(describe_image("a/b", "r.io"), Some(expected));
    let pinned = describe_image(&format!("b:1@{digest}"), "r.io").unwrap();
    assert_eq!(
        (&pinned["reference"], &pinned["referenceWithTag"]),
        (&json!(format!("r.io/b@{digest}")), &json!("r.io/b:1"))
    );
    assert_eq!(describe_image("B", "r.io"), None);
}
