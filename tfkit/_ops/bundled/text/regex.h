// Matches by backtracking, but tries each fork once at each place, so the time is linear in the text.
namespace regex {

class Matcher {
 public:
  TK_COLD void compile(const tk::String& pattern, bool whole_text) {
    Parser parser(pattern);
    Part part = parser.parse();
    if (whole_text) part.add({kEnd});
    part.add({kAccept});
    steps_.swap(part.steps), sets_.swap(parser.sets), groups_ = parser.groups;
    find_ways(starts_, 0, kFirst);
    for (int at = 0; at < int(steps_.size()); ++at) {
      Step& step = steps_[at];
      if (step.action != kFork) continue;
      if ((step.fork = forks_.size()) == 200) decline("its pattern has too many alternatives");
      Ways& ways = forks_.emplace_back();
      find_ways(ways, at + step.first, kFirst), find_ways(ways, at + step.second, kSecond);
      const int again = step.first == -1 ? kFirst : step.second == -1 ? kSecond : -1;
      for (int byte = 0; byte < 128; ++byte)
        if (ways.on[byte] == again) ways.on[byte] = kLoop;
    }
  }

  TK_COLD void check_rewrite(const tk::String& rewrite) const {
    for (const uint8_t* at = rewrite.begin(); at != rewrite.end(); ++at)
      if (*at == '\\' && (++at == rewrite.end() || (*at != '\\' && (*at < '0' || *at > '9' || *at - '0' > groups_))))
        decline("its rewrite has a backslash that names no group");
  }

  bool matches(const tk::String& text) {
    begin(text);
    return match_from(start_);
  }

  __attribute__((noinline)) tk::String replace(const tk::String& text, const tk::String& rewrite, bool all) {
    begin(text);
    result_.clear();
    const uint8_t *copied = start_, *last_end = nullptr;
    for (const uint8_t* at = start_;; ++at) {
      while (at != end_ && !starts_.on[*at]) ++at;
      while (match_from(at)) {
        const uint8_t* stop = marks_[1];
        for (size_t fork = 0; fork < forks_.size(); ++fork) tried(fork)[stop - start_] = false;
        if (stop == last_end) {  // an empty match can't follow a match; go on after one character
          int character;
          if (at != end_) at += std::max(decode(at, end_, true, character), 1) - 1;
          break;
        }
        append(copied, at), append_rewrite(rewrite);
        copied = last_end = at = stop;
        if (!all || (at != end_ && !starts_.on[*at])) break;
      }
      if (at == end_ || (last_end && !all)) break;
    }
    if (!last_end) return text;
    append(copied, end_);
    return tk::String(reinterpret_cast<const char*>(result_.data()), result_.size());
  }

 private:
  // For each next byte, and for the end of the text, which ways of a fork could lead to a match.
  // kLoop: only the one that repeats a single character.
  enum { kFirst = 1, kSecond = 2, kLoop = 4, kTextEnd = 256 };
  struct Ways {
    uint8_t on[kTextEnd + 1] = {};
  };

  // A way not yet taken. A negative step stands for a mark to be put back.
  struct Retreat {
    int step;
    const uint8_t* at;
  };

  TK_COLD void find_ways(Ways& ways, int first, uint8_t way) const {
    std::vector<int> waiting{first};
    for (std::vector<char> seen(steps_.size()); !waiting.empty();) {
      const int at = waiting.back();
      const Step& step = steps_[at];
      waiting.pop_back();
      if (seen[at]) continue;
      seen[at] = true;
      if (step.action == kCharacter) {
        const Set& set = sets_[step.first];
        for (int byte = 0; byte < kTextEnd; ++byte)
          if (byte < 128 ? set.ascii[byte] : set.is_inverse || !set.ranges.empty()) ways.on[byte] |= way;
      } else if (step.action == kAccept || step.action == kEnd) {
        for (int byte = step.action == kEnd ? kTextEnd : 0; byte <= kTextEnd; ++byte) ways.on[byte] |= way;
      } else {
        waiting.push_back(at + (step.action == kFork || step.action == kJump ? step.first : 1));
        if (step.action == kFork) waiting.push_back(at + step.second);
      }
    }
  }

  void begin(const tk::String& text) {
    start_ = text.size() ? text.begin() : reinterpret_cast<const uint8_t*>(""), end_ = start_ + text.size();
    if (uint64_t(text.size() + 1) * forks_.size() > SIZE_MAX / 2) throw std::bad_alloc();
    tried_.assign((text.size() + 1) * forks_.size(), false);
  }

  char* tried(size_t fork) { return tried_.data() + fork * (end_ - start_ + 1); }

  bool is_word(const uint8_t* at) const {
    return unsigned((*at | 32) - 'a') < 26 || unsigned(*at - '0') < 10 || *at == '_';
  }

  __attribute__((noinline)) bool match_from(const uint8_t* at) {
    const uint8_t *const start = start_, *const end = end_;
    retreats_.clear();
    for (int k = 2; k < 2 * groups_ + 2 && k < 20; ++k) marks_[k] = nullptr;
    marks_[0] = at;
    for (int next = 0;;) {
      const Step& step = steps_[next];
      bool goes_on = true;
      int offset = 1;
      switch (step.action) {
        case kCharacter: {
          const int size = sets_[step.first].match(at, end);
          at += size, goes_on = size;
          break;
        }
        case kFork: {
          const uint8_t* ways = forks_[step.fork].on;
          char* was_tried = tried(step.fork) + (at - start);
          for (; at != end && ways[*at] == kLoop && !*was_tried; ++at) *was_tried++ = true;
          const int open = *was_tried ? 0 : ways[at == end ? +kTextEnd : *at];
          *was_tried = true, goes_on = open;
          if (open == (kFirst | kSecond)) retreats_.push_back({next + step.second, at});
          offset = open & kFirst ? step.first : step.second;
          break;
        }
        case kJump: offset = step.first; break;
        case kMark:
          retreats_.push_back({-step.first, marks_[step.first]});
          marks_[step.first] = at;
          break;
        case kStart: goes_on = at == start; break;
        case kEnd: goes_on = at == end; break;
        case kAccept: marks_[1] = at; return true;
        default:
          goes_on = ((at != start && is_word(at - 1)) != (at != end && is_word(at))) == (step.action == kBoundary);
      }
      for (next += offset; !goes_on; retreats_.pop_back()) {
        if (retreats_.empty()) return false;
        const Retreat& retreat = retreats_.back();
        if ((goes_on = retreat.step >= 0)) next = retreat.step, at = retreat.at;
        else marks_[-retreat.step] = retreat.at;
      }
    }
  }

  void append(const uint8_t* first, const uint8_t* last) { result_.insert(result_.end(), first, last); }

  void append_rewrite(const tk::String& rewrite) {
    for (const uint8_t* at = rewrite.begin(); at != rewrite.end(); ++at) {
      if (*at != '\\' || *++at == '\\') result_.push_back(*at);
      else append(marks_[2 * (*at - '0')], marks_[2 * (*at - '0') + 1]);
    }
  }

  std::vector<Step> steps_;
  std::vector<Set> sets_;
  std::vector<Ways> forks_;
  Ways starts_;
  int groups_ = 0;

  const uint8_t *start_, *end_, *marks_[20];  // group k spans from mark 2k to mark 2k + 1
  std::vector<char> tried_;
  std::vector<Retreat> retreats_;
  std::vector<uint8_t> result_;
};

}  // namespace regex
