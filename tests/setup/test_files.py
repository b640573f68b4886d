import pytest

from llmfun.errors import UnsafeFile
from llmfun.setup.files import MAX_FILE_BYTES, MAX_YAML_BYTES, ProjectFiles
from tests.setup.support import files_of


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("toml", '# é\r\n[a]\r\nb = "3.10"\r\n'),
        ("json", '{"a":\r\n {"b": "3.10"}}'),
        ("yaml", "# é\r\na:\r\n  b: 3.10\r\n"),
        ("ini", "# é\r\n[a]\r\nb = 3.10\r\n"),
    ],
)
def test_a_file_saved_on_windows_reads_as_the_clean_one(kind, text, encoding):
    files = files_of({"file": text.encode(encoding)})

    assert getattr(files, kind)("file").value == {"a": {"b": "3.10"}}
    assert files.warnings == ()


NESTED_ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("kind", "text", "cause"),
    [
        pytest.param("toml", "[a", "as TOML", id="toml"),
        pytest.param("toml", "a = " + "[" * 5000, "as TOML", id="deep toml"),
        pytest.param("json", "[" * 200_000, "as JSON", id="deep json"),
        pytest.param("toml", "a\xa0= 1", "no-break spaces", id="pasted toml"),
        pytest.param("json", "```json\n{}\n```", "Markdown fence", id="fenced json"),
        pytest.param("ini", "a = 1", "as INI", id="ini"),
        pytest.param("yaml", "a: [", "as YAML", id="yaml"),
        pytest.param("yaml", "a: &a [*a]", "as YAML", id="yaml that holds itself"),
        pytest.param("yaml", NESTED_ALIASES, "expands to more than", id="aliases"),
        pytest.param("yaml", "#" * (MAX_YAML_BYTES + 1), "larger than 512 KB", id="large yaml"),
        pytest.param("json", " " * MAX_FILE_BYTES + "1", "larger than 8 MB", id="large file"),
    ],
)
def test_an_unusable_file_is_empty_and_named_in_one_warning(kind, text, cause):
    files = files_of({"the/file": text.encode()})

    assert not getattr(files, kind)("the/file")
    assert not getattr(files, kind)("the/file")
    (warning,) = files.warnings
    assert warning.source == "the/file"
    assert cause in warning.value


def test_only_listed_paths_are_read():
    def read(path):
        raise UnsafeFile(f"{path} became a link.")

    files = ProjectFiles(["listed"], read)

    assert files.text("../other") == files.text("listed") == ""
    assert [warning.source for warning in files.warnings] == ["listed"]


def test_a_value_of_another_type_is_an_empty_answer():
    data = files_of({"a": b'{"list": [1, "x", {}], "number": 3, "word": "y"}'}).json("a")

    assert (data["list"].texts, data["word"].texts, data["number"].texts) == (["x"], ["y"], [])
    assert (data["number"]["deeper"].text, data["word"].items(), list(data["word"])) == ("", [], [])


def test_yaml_merges_keep_the_tables_own_keys():
    files = files_of({"a": b"base: &base {x: 1, y: 2}\non: {<<: *base, y: 3}"})

    assert files.yaml("a")["on"].value == {"x": "1", "y": "3"}


def test_a_star_stays_within_one_name():
    files = files_of(dict.fromkeys(["a.txt", "x/b.txt", "x/y/c.txt"], b""))

    assert files.glob("*.txt", "*/*.txt") == ["a.txt", "x/b.txt"]
    assert files.glob("**/[ac].txt") == ["a.txt", "x/y/c.txt"]


def test_a_folders_view_warns_with_the_whole_path():
    files = files_of({"api/a.toml": b"[", "b.toml": b""})
    view = files.within("api")

    view.toml("a.toml")

    assert view.paths == {"a.toml"}
    assert [warning.source for warning in files.warnings] == ["api/a.toml"]
