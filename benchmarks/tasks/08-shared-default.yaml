task: add_tag in tags.py remembers the tags of earlier calls when it is called without a list. Fix that.
files:
  tags.py: |
    def add_tag(tag, tags=[]):
        tags.append(tag)
        return tags
check: |
  from tags import add_tag
  assert [add_tag("a"), add_tag("b")] == [["a"], ["b"]]
  assert add_tag("d", ["c"]) == ["c", "d"]
solution:
  tags.py: |
    def add_tag(tag, tags=None):
        tags = [] if tags is None else tags
        tags.append(tag)
        return tags
