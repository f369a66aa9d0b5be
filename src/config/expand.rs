//! `${NAME}` and `${NAME:-default}` inside strings.

/// `$${` stands for a literal `${`. A variable's value is not expanded again. Errors quote nothing
/// but a variable's name, since the text may be a secret.
pub(super) fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    const MALFORMED: &str = "a variable is written `${NAME}` or `${NAME:-default}`, and a literal `${` as `$${`";
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            rest = after;
            continue;
        }
        let (inside, after) = split_at_closing_brace(after).ok_or(MALFORMED)?;
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_name {
            return Err(MALFORMED.into());
        }
        expanded.push_str(before);
        match (variable(name), default) {
            (Some(value), None) => expanded.push_str(&value),
            (Some(value), Some(_)) if !value.is_empty() => expanded.push_str(&value),
            (_, Some(default)) if default.contains("${") => return Err("a default cannot hold a variable".into()),
            (_, Some(default)) => expanded.push_str(default),
            (None, None) => {
                return Err(format!("the variable `{name}` is not set; set it, or write `${{{name}:-default}}`"));
            }
        }
        rest = after;
    }
    Ok(expanded + rest)
}

/// A default may hold braces of its own, as a path pattern or a hash tag does.
fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0_usize;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'{' => depth += 1,
            b'}' if depth == 0 => return Some((&text[..at], &text[at + 1..])),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    None
}
