import codecs
import random
import subprocess
import sys

import pytest

from llmfun.config.prompts import Prompts
from llmfun.text import decode_document, decode_text

# Short, mixed and noisy texts, which are the ones that a statistical guess gets wrong.
LATIN = [*"éÿñ½©#\t\n", "£5", "°C", "µs", "café", "Größe", "naïve", "the", "x=1", "{}", "---", "\x1b[31m"]
UNICODE = [*LATIN, *"😀→│≤€", "日本語", "привет", "שלום", "ไทย", "───", "“q”", "Ã©"]
MARKED = [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")]
TEXT_FORMS = [(b"", "utf-8"), (b"", "latin-1"), *MARKED]
DOCUMENT_FORMS = [
    *TEXT_FORMS,
    (b"", "utf-16-le"),
    (b"", "utf-16-be"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
]


def texts(encoding):
    chance, words = random.Random(1), LATIN if encoding == "latin-1" else UNICODE
    return [" ".join(chance.choices(words, k=chance.choice([1, 2, 3, 5, 20, 1000]))) for _ in range(300)]


@pytest.mark.parametrize(("mark", "encoding"), TEXT_FORMS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_free_text_reads_back_as_it_was_typed(mark, encoding, newline):
    for text in texts(encoding):
        assert decode_text(mark + text.replace("\n", newline).encode(encoding)) == text


@pytest.mark.parametrize(("mark", "encoding"), DOCUMENT_FORMS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_document_reads_back_as_it_was_typed(mark, encoding, newline):
    for text in texts(encoding):
        assert decode_document(mark + f"k: {text}".replace("\n", newline).encode(encoding)) == f"k: {text}"


# RAG digests, memory stamps and trust records hash the decoded text, so these results must not drift.
@pytest.mark.parametrize("decode", [decode_text, decode_document])
@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"", ""),
        (codecs.BOM_UTF8, ""),
        (codecs.BOM_UTF16_LE, ""),
        (b"\xc2\xa9", "©"),
        (b"caf\xe9", "café"),
        (b"\x93quoted\x94 \x81", "\x93quoted\x94 \x81"),
        (b"caf\xc3\xa9 \xff", "cafÃ© ÿ"),
        (b"\xff\xfeodd", "ÿþodd"),
        (b"one\0two\0", "one\0two\0"),
        (b"+/v8 is not UTF-7", "+/v8 is not UTF-7"),
        (b"# coding: latin-1\ncaf\xc3\xa9", "# coding: latin-1\ncafé"),
        (codecs.BOM_UTF8 * 2 + b"a", "\ufeffa"),
    ],
)
def test_odd_bytes_always_give_the_same_text(decode, data, text):
    assert decode(data) == text


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_only_a_document_ends_a_line_at_a_lone_carriage_return(encoding):
    data = "é\rb\r\r\n".encode(encoding)
    assert (decode_text(data), decode_document(data)) == ("é\rb\r\n", "é\nb\n\n")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "latin-1"])
def test_the_end_of_a_large_text_counts_too(encoding):
    text = "a" * 11_000_000 + "é"
    assert decode_text(text.encode(encoding))[-2:] == "aé"


def test_a_users_prompt_is_free_text_by_name_or_by_path(tmp_path):
    (tmp_path / "OWN.md").write_text("Café\r\n$word", encoding="utf-16")
    assert Prompts([tmp_path]).render("OWN.md", word="x") == "Café\nx"
    assert Prompts().render(str(tmp_path / "OWN.md"), word="x") == "Café\nx"


def test_settings_and_shipped_prompts_are_read_without_importing_the_detector():
    code = (
        "import sys; from llmfun.config import prompts, yamlfile; prompts.Prompts().render('SYSTEM.md');"
        "yamlfile.read_yaml(prompts.RESOURCES / 'config/example.yaml'); print(*sys.modules)"
    )
    assert "charset_normalizer" not in subprocess.check_output([sys.executable, "-c", code], text=True)
