task: Add a function longest_word(text) to words.py that returns the longest word in the text.
files:
  words.py: |
    def count_words(text):
        return len(text.split())
check: |
  from words import count_words, longest_word
  assert longest_word("a quick fox") == "quick"
  assert longest_word("one") == "one"
  assert count_words("a b c") == 3
solution:
  words.py: |
    def count_words(text):
        return len(text.split())


    def longest_word(text):
        return max(text.split(), key=len)
