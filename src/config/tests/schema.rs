//! Generates the JSON Schema that editors use, from the loader's own key tables.

use serde_json::{Map, Value, json};

use crate::config::keys::{FILE, Key, Shape};

fn of_key(key: &Key) -> Value {
    let mut schema = of_shape(&key.shape);
    schema["description"] = key.about.into();
    if let Some(default) = key.default {
        schema["default"] = serde_json::from_str(default).unwrap_or_else(|_| default.into());
    }
    schema
}

fn of_shape(shape: &Shape) -> Value {
    let or_variable = |schema: Value| json!({ "anyOf": [schema, { "$ref": "#/definitions/variable" }] });
    match shape {
        Shape::Text => json!({ "type": "string" }),
        Shape::Flag => or_variable(json!({ "type": "boolean" })),
        Shape::Number => or_variable(json!({ "type": "number" })),
        Shape::Integer(least, most) => or_variable(json!({ "type": "integer", "minimum": least, "maximum": most })),
        Shape::Choice(choices) => or_variable(json!({ "enum": choices })),
        Shape::Many(item) => json!({ "anyOf": [{ "type": "array", "items": of_shape(item) }, of_shape(item)] }),
        Shape::Map(value) => json!({ "type": "object", "additionalProperties": of_shape(value) }),
        Shape::Any(shapes) => json!({ "anyOf": shapes.iter().map(of_shape).collect::<Vec<_>>() }),
        Shape::Table(keys) => {
            let properties: Map<_, _> = keys.iter().map(|key| (key.name.to_owned(), of_key(key))).collect();
            let required: Vec<_> = keys.iter().filter(|key| key.required).map(|key| key.name).collect();
            json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
        }
    }
}

/// Moves each table that is one of several alternatives to `definitions`, so that it is written once.
fn share_tables(schema: &mut Value, name: &str, definitions: &mut Map<String, Value>) {
    let Value::Object(fields) = schema else { return };
    for (field, value) in fields {
        match (field.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                properties.iter_mut().for_each(|(name, own)| share_tables(own, name, definitions));
            }
            ("anyOf", Value::Array(alternatives)) => {
                for own in alternatives {
                    let own = if own.get("items").is_some() { &mut own["items"] } else { own };
                    share_tables(own, name, definitions);
                    if own.get("properties").is_some() {
                        let known = definitions.iter().find(|(_, known)| *known == own);
                        let name = known.map_or(name, |(name, _)| name).to_owned();
                        let table = std::mem::replace(own, json!({ "$ref": format!("#/definitions/{name}") }));
                        definitions.insert(name, table);
                    }
                }
            }
            (_, value) => share_tables(value, name, definitions),
        }
    }
}

#[test]
fn the_published_schema_is_current() {
    let mut schema = of_key(&FILE);
    let mut definitions = Map::new();
    definitions.insert("variable".into(), json!({ "type": "string", "pattern": "\\$\\{" }));
    share_tables(&mut schema, FILE.name, &mut definitions);
    schema["definitions"] = definitions.into();
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "weirgate".into();

    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/weirgate.schema.json");
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(path, format!("{schema:#}\n")).unwrap();
    }
    let published: Value = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    assert!(published == schema, "the schema is stale: run `UPDATE_SCHEMA=1 cargo test --lib schema`");
}
