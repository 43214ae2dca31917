use super::command::{Command, read};
use super::cursor::Direction;

fn one(sql: &str) -> crate::Result<Command> {
    read(sql).unwrap().pop().unwrap()
}

#[test]
fn semicolons_in_strings_and_comments_split_nothing() {
    let commands: Vec<Command> =
        read("begin; SELECT ';' /* ; */ AS a -- ;\r\n;;").unwrap().into_iter().flatten().collect();
    assert_eq!(
        commands,
        [Command::Begin("BEGIN", None), Command::Query("SELECT ';' /* ; */ AS a -- ;".to_owned(), Vec::new())]
    );
}

#[test]
fn fetch_has_all_of_postgresqls_spellings() {
    for (words, direction) in [
        ("", Direction::By(1)),
        ("PRIOR FROM", Direction::By(-1)),
        ("-3 IN", Direction::By(-3)),
        ("BACKWARD -3", Direction::By(3)),
        ("backward all from", Direction::By(-i64::MAX)),
        ("LAST", Direction::Absolute(-1)),
        ("RELATIVE 0 FROM", Direction::Relative(0)),
    ] {
        let fetch = Command::Fetch { name: "C".to_owned(), direction, only_moves: false };
        assert_eq!(one(&format!("FETCH {words} \"C\"")).unwrap(), fetch, "{words}");
    }
}

#[test]
fn a_search_path_keeps_its_quoting() {
    let value = Some("shop, \"$user\", \"A\"\"b\"".to_owned());
    let set = Command::Set { name: "search_path".to_owned(), value, is_local: true };
    assert_eq!(one("SET LOCAL Search_Path TO Shop, '$user', \"A\"\"b\"").unwrap(), set);
}

#[test]
fn serializable_is_refused_however_it_is_asked_for() {
    for sql in ["BEGIN READ ONLY, ISOLATION LEVEL SERIALIZABLE", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"] {
        assert_eq!(one(sql).unwrap_err().sqlstate(), "0A000", "{sql}");
    }
}
