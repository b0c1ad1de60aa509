//! `x509_decode()`, with the field names and number codes of Go's `crypto/x509`.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use x509_parser::num_bigint::BigUint;
use x509_parser::prelude::{
    ASN1Time, FromDer, GeneralName, ParsedExtension, SubjectPublicKeyInfo, X509Certificate, X509CertificationRequest,
    X509Name, parse_x509_pem,
};
use x509_parser::public_key::PublicKey;

use super::{Call, Function};
use crate::expr::Error;
use crate::expr::moment::Moment;
use crate::expr::value::parse_number;

pub(super) const FUNCTIONS: &[Function] = &[Function::new("x509_decode", 1, x509_decode)];

/// Printing a big integer takes quadratic time.
const MAX_DER_BYTES: usize = 64 << 10;
/// A decoded name can take this many times its encoded size.
const EXPANSION: usize = 64;

fn x509_decode(call: &Call<'_>) -> Result<Value, Error> {
    let invalid = || call.invalid(0, "a certificate or a certificate request in PEM");
    let text = call.string(0)?;
    call.budget.allocate(text.len())?;
    let (_, pem) = parse_x509_pem(text.as_bytes()).map_err(|_| invalid())?;
    if pem.contents.len() > MAX_DER_BYTES {
        return Err(Error::Limit(format!("{}(): the certificate is over {} KiB", call.name, MAX_DER_BYTES >> 10)));
    }
    call.budget.allocate(pem.contents.len() * EXPANSION)?;
    if pem.label.ends_with("REQUEST") { request(&pem.contents) } else { certificate(&pem.contents) }.ok_or_else(invalid)
}

fn certificate(der: &[u8]) -> Option<Value> {
    let (_, certificate) = X509Certificate::from_der(der).ok()?;
    let extensions: Vec<_> = certificate.extensions().iter().map(|extension| extension.parsed_extension()).collect();
    let mut fields = json!({
        "Version": certificate.version().0.saturating_add(1),
        "SerialNumber": parse_number(&certificate.serial.to_string()),
        "Issuer": name(certificate.issuer()),
        "NotBefore": time(certificate.validity().not_before)?,
        "NotAfter": time(certificate.validity().not_after)?,
        "BasicConstraintsValid": false,
        "IsCA": false,
        "MaxPathLen": 0,
        "MaxPathLenZero": false,
        "KeyUsage": 0,
        "ExtKeyUsage": null,
        "SubjectKeyId": null,
        "AuthorityKeyId": null,
    });
    extend(&mut fields, subject_fields(certificate.subject(), certificate.public_key(), &extensions));
    extensions.into_iter().for_each(|extension| extend(&mut fields, extension_fields(extension)));
    Some(fields)
}

fn request(der: &[u8]) -> Option<Value> {
    let (_, request) = X509CertificationRequest::from_der(der).ok()?;
    let extensions: Vec<_> = request.requested_extensions().into_iter().flatten().collect();
    let info = &request.certification_request_info;
    let mut fields = json!({ "Version": info.version.0 });
    extend(&mut fields, subject_fields(&info.subject, &info.subject_pki, &extensions));
    Some(fields)
}

fn extend(fields: &mut Value, more: Value) {
    if let (Value::Object(fields), Value::Object(more)) = (fields, more) {
        fields.extend(more);
    }
}

/// What certificates and requests have in common.
fn subject_fields(
    subject: &X509Name<'_>,
    key: &SubjectPublicKeyInfo<'_>,
    extensions: &[&ParsedExtension<'_>],
) -> Value {
    let alternative_names = |pick: fn(&GeneralName<'_>) -> Option<String>| {
        let lists = extensions.iter().filter_map(|extension| match extension {
            ParsedExtension::SubjectAlternativeName(names) => Some(&names.general_names),
            _ => None,
        });
        list_or_null(lists.flatten().filter_map(pick))
    };
    let algorithm = match key.algorithm.algorithm.to_id_string().as_str() {
        "1.2.840.113549.1.1.1" => 1, // RSA
        "1.2.840.10040.4.1" => 2,    // DSA
        "1.2.840.10045.2.1" => 3,    // ECDSA
        "1.3.101.112" => 4,          // Ed25519
        _ => 0,
    };
    let public_key = match key.parsed() {
        Ok(PublicKey::RSA(rsa)) => {
            json!({ "N": BigUint::from_bytes_be(rsa.modulus).to_string(), "E": rsa.try_exponent().ok() })
        }
        _ => Value::Null,
    };
    json!({
        "Subject": name(subject),
        "PublicKeyAlgorithm": algorithm,
        "PublicKey": public_key,
        "DNSNames": alternative_names(|name| match name {
            GeneralName::DNSName(host) => Some((*host).to_owned()),
            _ => None,
        }),
        "EmailAddresses": alternative_names(|name| match name {
            GeneralName::RFC822Name(address) => Some((*address).to_owned()),
            _ => None,
        }),
        "IPAddresses": alternative_names(|name| match name {
            GeneralName::IPAddress(bytes) => ip_address(bytes).map(|address| address.to_string()),
            _ => None,
        }),
    })
}

fn extension_fields(extension: &ParsedExtension<'_>) -> Value {
    match extension {
        ParsedExtension::BasicConstraints(constraints) => json!({
            "BasicConstraintsValid": true,
            "IsCA": constraints.ca,
            "MaxPathLen": constraints.path_len_constraint.map_or(-1, i64::from),
            "MaxPathLenZero": constraints.path_len_constraint == Some(0),
        }),
        ParsedExtension::KeyUsage(usage) => json!({ "KeyUsage": usage.flags }),
        ParsedExtension::ExtendedKeyUsage(usage) => {
            let codes = [
                (usage.any, 0),
                (usage.server_auth, 1),
                (usage.client_auth, 2),
                (usage.code_signing, 3),
                (usage.email_protection, 4),
                (usage.time_stamping, 8),
                (usage.ocsp_signing, 9),
            ];
            json!({ "ExtKeyUsage": list_or_null(codes.into_iter().filter_map(|(present, code)| present.then_some(code))) })
        }
        ParsedExtension::SubjectKeyIdentifier(id) => json!({ "SubjectKeyId": STANDARD.encode(id.0) }),
        ParsedExtension::AuthorityKeyIdentifier(authority) => {
            json!({ "AuthorityKeyId": authority.key_identifier.as_ref().map(|id| STANDARD.encode(id.0)) })
        }
        _ => Value::Null,
    }
}

fn name(name: &X509Name<'_>) -> Value {
    let values = |arc: u8| {
        let oid = format!("2.5.4.{arc}");
        let attributes = name.iter_attributes().filter(move |attribute| attribute.attr_type().to_id_string() == oid);
        attributes.filter_map(|attribute| attribute.as_str().ok())
    };
    json!({
        "CommonName": values(3).last().unwrap_or_default(),
        "SerialNumber": values(5).last().unwrap_or_default(),
        "Country": list_or_null(values(6)),
        "Locality": list_or_null(values(7)),
        "Province": list_or_null(values(8)),
        "StreetAddress": list_or_null(values(9)),
        "Organization": list_or_null(values(10)),
        "OrganizationalUnit": list_or_null(values(11)),
        "PostalCode": list_or_null(values(17)),
    })
}

/// Go writes an empty list as null.
fn list_or_null(items: impl Iterator<Item = impl Into<Value>>) -> Value {
    let items: Vec<Value> = items.map(Into::into).collect();
    if items.is_empty() { Value::Null } else { items.into() }
}

fn time(time: ASN1Time) -> Option<String> {
    Moment::from_unix_seconds(time.timestamp()).map(|moment| moment.to_string())
}

fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}
