use std::fmt::Write;

use super::*;

fn refusal(text: &str) -> String {
    Settings::from_text(text).unwrap_err().to_string()
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let clean = Settings::from_text("riffle.shard.é=sqlite:é.db\nriffle.pool.size=3\n").unwrap().masked();
    assert_eq!((&*clean["riffle.shard.é"], &*clean["riffle.pool.size"]), ("sqlite:é.db", "3"));
    for text in [
        "\u{feff}riffle.shard.é=sqlite:é.db\r\n\r\n# note\r\n! note\r\nriffle.pool.size = 3  \r\n",
        "  RIFFLE.SHARD.é : sqlite:\\\n  é.db\nRiffle.Pool.Size 3",
        "\u{feff} {\"riffle.shard.é\": \"sqlite:é.db\", \"riffle.pool.size\": 3}",
        "riffle.shard.é=sqlite:é.db\nriffle.pool.size=3\npinot.server.x=${UNSET}\npinot.broker.pagination.class.s3=a.B",
    ] {
        assert_eq!(Settings::from_text(text).unwrap().masked(), clean, "{text:?}");
    }
}

#[test]
fn mistakes_name_their_key() {
    assert!(refusal("riffle.pool.sise=3").contains("riffle.pool.sise is not a setting"));
    assert!(
        refusal("pinot.broker.pagination.expiration=60").contains("expiration is \"60\", but should be a duration")
    );
    assert!(refusal("riffle.shard.a=sqlite:a\nriffle.shard.a=sqlite:b").contains("riffle.shard.a is given twice"));
    assert!(refusal("riffle.shard.a=${RIFFLE_UNSET}").contains("RIFFLE_UNSET is not set"));
    assert!(refusal("{\"riffle\": {\"pool\": 1}}").contains("one flat object"));
}

#[test]
fn startree_keys_win_over_pinot_keys() {
    let text = "pinot.broker.pagination.expiration=1D2h\npinot.broker.cursor.response.store.expiration=5m\n\
                pinot.broker.cursor.fetch.rows=7";
    let settings = Settings::from_text(text).unwrap();
    assert_eq!(settings.duration(keys::EXPIRATION), Duration::from_secs(26 * 3600));
    assert_eq!(settings.number(keys::PAGE_SIZE), 7);
}

#[test]
fn the_environment_is_read_once() {
    let lookup = |name: &str| Some(format!("${{{name}}}!"));
    assert_eq!(file::expand("a${B}c${D}", lookup).unwrap(), "a${B}!c${D}!");
}

#[test]
fn secrets_are_masked() {
    let text = "riffle.auth.token.a=hunter2\nriffle.shard.a=postgres://u:hunter2@h/db\n\
                riffle.shard.b=postgres://h/db?password=hunter2\nriffle.shard.c=postgres://h/db?password=x@hunter2\n\
                riffle.shard.d=host=h password=hunter2\npinot.broker.storage.factory.s3.secretKey=hunter2";
    let shown = format!("{:?}", Settings::from_text(text).unwrap());
    assert!(!shown.contains("hunter2") && shown.contains("postgres://*****@h/db"), "{shown}");
}

#[test]
fn defaults_are_valid() {
    for key in all_keys().filter(|key| !key.default.is_empty()) {
        assert_eq!(key.form.check(key.default), Ok(()), "{key}");
    }
}

#[test]
fn the_reference_lists_every_key() {
    const MARK: &str = "<!-- The rest is generated: UPDATE_DOCS=1 cargo test --lib settings -->\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
    let page = std::fs::read_to_string(path).unwrap();
    let mut wanted = page.split(MARK).next().unwrap().to_owned() + MARK;
    for (section, keys) in keys::SECTIONS {
        write!(wanted, "\n## {section}\n\n| Key | Default | Meaning |\n|---|---|---|\n").unwrap();
        for key in *keys {
            let default = if key.default.is_empty() { String::new() } else { format!("`{}`", key.default) };
            write!(wanted, "| `{}` | {default} | {}", key.name.replace('*', "NAME"), key.meaning).unwrap();
            if let Form::Choice(choices) = key.form {
                write!(wanted, " One of `{}`.", choices.join("`, `")).unwrap();
            }
            if !key.aliases.is_empty() {
                write!(wanted, " Also read as `{}`.", key.aliases.join("`, `")).unwrap();
            }
            wanted += " |\n";
        }
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &wanted).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == wanted, "docs/settings.md is out of date: {MARK}");
}
