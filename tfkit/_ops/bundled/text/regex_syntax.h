// Compiles the part of RE2's syntax that regex.h matches exactly as RE2 does. All else is declined,
// malformed patterns too, so that TensorFlow runs or refuses them.
#include <string.h>

#include <vector>

namespace regex {

constexpr int kLastCharacter = 0x10FFFF;

// The length of the UTF-8 character at `at`, or 0. Like RE2, this takes surrogates. Unless it is
// `strict`, it also takes most overlong and too large forms.
inline int decode(const uint8_t* at, const uint8_t* end, bool strict, int& character) {
  if ((character = *at) < 0x80) return 1;
  const int size = *at < 0xC2 || *at > 0xF4 ? 0 : *at < 0xE0 ? 2 : *at < 0xF0 ? 3 : 4;
  if (!size || end - at < size) return 0;
  character &= 0x7F >> size;
  for (int k = 1; k < size; ++k) {
    if ((at[k] & 0xC0) != 0x80) return 0;
    character = character << 6 | (at[k] & 0x3F);
  }
  const int least = size == 4 ? 0x10000 : size == 3 ? 0x800 : 0;
  return strict && (character < least || character > kLastCharacter) ? 0 : size;
}

// A set of characters.
struct Set {
  struct Range {
    int first, last;
  };
  bool ascii[128] = {};
  std::vector<Range> ranges;  // the members past ASCII; or, if `is_inverse`, those that aren't
  bool is_inverse = false;

  void add(int first, int last) {
    for (int c = first; c <= last && c < 128; ++c) ascii[c] = true;
    if (last >= 128) ranges.push_back({first, last});
    // RE2 reads malformed text otherwise if the ranges join up to all of Unicode.
    if (last == kLastCharacter) decline("a range in its pattern ends at U+10FFFF");
  }

  // `ends` holds the first and the last character of each of some ASCII ranges.
  void add(const char* ends, bool inverse) {
    Set named;
    for (; *ends; ends += 2) named.add(ends[0], ends[1]);
    for (int c = 0; c < 128; ++c) ascii[c] |= named.ascii[c] != inverse;
    has_all_others_ |= inverse;
  }

  void finish(bool invert) {
    if (has_all_others_) ranges.clear();
    is_inverse = has_all_others_ != invert;
    for (bool& member : ascii) member ^= invert;
  }

  // How many bytes the member at `at` has, or 0.
  int match(const uint8_t* at, const uint8_t* end) const {
    if (at == end) return 0;
    if (*at < 128) return ascii[*at];
    int character;
    const int size = decode(at, end, !ranges.empty(), character);
    for (const Range& range : ranges)
      if (range.first <= character && character <= range.last) return is_inverse ? 0 : size;
    return is_inverse ? size : 0;
  }

  // RE2 merges alternatives that are one character into a set, and these come out changed:
  // [Kk], which takes on Unicode's case rules, and [^x] for an x past ASCII.
  bool changes_when_merged() const {
    int count = 0, pairs = 0;
    for (int c = 0; c < 128; ++c) count += ascii[c];
    for (int c = 'A'; c <= 'Z'; ++c) pairs += ascii[c] && ascii[c + 32];
    return ranges.empty() ? count == 2 && pairs && !is_inverse : is_inverse;
  }

 private:
  bool has_all_others_ = false;
};

enum Action { kCharacter, kFork, kJump, kMark, kStart, kEnd, kBoundary, kNoBoundary, kAccept };

struct Step {
  Action action;
  int first = 0, second = 0;  // a fork's offsets, by preference; a jump's; a set's or a mark's number
  int fork = 0;               // a fork's number
};

// Steps that match a part of the pattern. Offsets are relative, so that it can be repeated.
struct Part {
  std::vector<Step> steps;
  bool may_be_empty = true;

  int size() const { return steps.size(); }

  __attribute__((noinline)) void add(Step step) {
    if (size() == 1000) decline("its pattern is too long");
    steps.push_back(step);
    may_be_empty &= step.action != kCharacter;
  }

  void add(const Part& next) {
    const bool both = may_be_empty && next.may_be_empty;
    for (const Step& step : next.steps) add(step);
    may_be_empty = both;
  }
};

class Parser {
 public:
  std::vector<Set> sets;
  int groups = 0;

  explicit Parser(const tk::String& pattern) : at_(pattern.begin()), end_(pattern.end()) {}

  TK_COLD Part parse() {
    Part whole = alternatives(0);
    if (at_ != end_) malformed();
    return whole;
  }

 private:
  [[noreturn]] static void malformed() {
    decline("its pattern has syntax that only TensorFlow reads, such as flags or Unicode classes");
  }

  bool next_is(const char* any_of) const { return at_ != end_ && *at_ && strchr(any_of, *at_); }

  __attribute__((noinline)) bool take(const char* text) {
    const size_t size = strlen(text);
    return size_t(end_ - at_) >= size && !memcmp(at_, text, size) && (at_ += size);
  }

  TK_COLD Part alternatives(int depth) {
    if (depth > 50) decline("its pattern is nested too deeply");
    Part whole = sequence(depth);
    for (bool is_first = true; take("|"); is_first = false) {
      Part either, next = sequence(depth);
      if (is_first) check_ending(whole);
      check_ending(next);
      either.add({kFork, 1, whole.size() + 2});
      either.add(whole), either.add({kJump, next.size() + 1}), either.add(next);
      either.may_be_empty = whole.may_be_empty || next.may_be_empty;
      whole = either;
    }
    return whole;
  }

  void check_ending(const Part& alternative) const {
    if (alternative.size() && alternative.steps.back().action == kCharacter &&
        sets[alternative.steps.back().first].changes_when_merged())
      decline("an alternative in its pattern ends with a set that RE2 would rewrite");
  }

  TK_COLD Part sequence(int depth) {
    Part whole;
    while (at_ != end_ && !next_is("|)")) whole.add(repeated(atom(depth)));
    return whole;
  }

  TK_COLD Part repeated(const Part& once) {
    int least = next_is("+"), most = next_is("?") ? 1 : -1;
    if (take("{")) {
      least = most = count();
      if (take(",")) most = next_is("}") ? -1 : count();
      if (!take("}") || (most >= 0 && most < least)) malformed();
    } else if (!take("*") && !take("+") && !take("?")) {
      return once;
    }
    if (once.may_be_empty && most != 1) decline("its pattern repeats something that may be empty");
    const bool is_lazy = take("?");
    auto fork = [&](int again, int done) { return Step{kFork, is_lazy ? done : again, is_lazy ? again : done}; };
    Part whole;
    for (int k = 0; k < least; ++k) whole.add(once);
    for (int left = most < 0 ? !least : most - least; left; --left)
      whole.add(fork(1, left * (once.size() + 1) + (most < 0))), whole.add(once);
    if (most < 0) whole.add(fork(-once.size(), 1));
    whole.may_be_empty = !least || once.may_be_empty;
    return whole;
  }

  int count() {
    int value = 0, digits = 0;
    for (; next_is("0123456789") && value <= 1000 && (value || !digits); ++digits)
      value = 10 * value + *at_++ - '0';
    if (!digits || value > 1000) malformed();
    return value;
  }

  TK_COLD Part atom(int depth) {
    Part whole;
    if (take("(")) {
      const int group = take("?:") ? 0 : ++groups;
      const bool is_marked = group && group < 10;  // a rewrite can name no others
      if (is_marked) whole.add({kMark, 2 * group});
      whole.add(alternatives(depth + 1));
      if (is_marked) whole.add({kMark, 2 * group + 1});
      if (!take(")")) malformed();
    } else if (take("^") || take("\\A")) {
      whole.add({kStart});
    } else if (take("$") || take("\\z")) {
      whole.add({kEnd});
    } else if (take("\\b") || take("\\B")) {
      whole.add({at_[-1] == 'b' ? kBoundary : kNoBoundary});
    } else {
      whole.add({kCharacter, int(sets.size())});
      sets.push_back(set());
    }
    return whole;
  }

  TK_COLD Set set() {
    Set members;
    bool invert = false;
    if (next_is("*+?{")) malformed();
    if (take(".")) {
      members.add("\n\n", true);
    } else if (take("[")) {
      invert = take("^");
      do {
        if (posix_class(members) || perl_class(members)) continue;
        const int first = character();
        const int last = end_ - at_ > 1 && at_[1] != ']' && take("-") ? character() : first;
        if (last < first) malformed();
        members.add(first, last);
      } while (!take("]"));
    } else if (!perl_class(members)) {
      const int only = character();
      members.add(only, only);
    }
    members.finish(invert);
    return members;
  }

  bool perl_class(Set& members) {
    if (take("\\d") || take("\\D")) members.add("09", at_[-1] == 'D');
    else if (take("\\s") || take("\\S")) members.add("\t\n\f\r  ", at_[-1] == 'S');
    else if (take("\\w") || take("\\W")) members.add("09AZ__az", at_[-1] == 'W');
    else return false;
    return true;
  }

  bool posix_class(Set& members) {
    static constexpr char kClasses[][2][10] = {
        {"alnum:]", "09AZaz"}, {"alpha:]", "AZaz"},     {"digit:]", "09"},     {"lower:]", "az"},
        {"upper:]", "AZ"},     {"punct:]", "!/:@[`{~"}, {"space:]", "\t\r  "}, {"word:]", "09AZ__az"}};
    if (!take("[:")) return false;
    const bool inverse = take("^");
    for (const auto& entry : kClasses)
      if (take(entry[0])) return members.add(entry[1], inverse), true;
    malformed();
  }

  TK_COLD int character() {
    int value = 0;
    const bool is_escaped = take("\\");
    if (is_escaped && next_is("afnrtv")) {
      static constexpr char kControls[] = "a\af\fn\nr\rt\tv\v";
      return strchr(kControls, *at_++)[1];
    }
    if (is_escaped && take("x")) {
      const bool is_braced = take("{");
      int digits = 0;
      for (; digits < (is_braced ? 6 : 2) && next_is("0123456789abcdefABCDEF"); ++digits, ++at_)
        value = 16 * value + (*at_ <= '9' ? *at_ - '0' : (*at_ | 32) - 'a' + 10);
      if (is_braced ? !digits || !take("}") || value > kLastCharacter : digits != 2) malformed();
      return value;
    }
    const int size = at_ == end_ ? 0 : decode(at_, end_, true, value);
    const bool is_letter = unsigned((value | 32) - 'a') < 26, is_digit = unsigned(value - '0') < 10;
    if (!size || (is_escaped && (size > 1 || is_letter || is_digit))) malformed();
    at_ += size;
    return value;
  }

  const uint8_t *at_, *end_;
};

}  // namespace regex
