// A hash table from integers or strings to elements of any dtype. It is filled once.
#include <pthread.h>

#include <vector>

namespace tables {

class Table {
 public:
  static constexpr uint64_t kTag = 0x316c6261746b74;  // "tktabl1"
  static constexpr const char* kName = "table";

  uint64_t tag = kTag;
  int64_t size = 0;

  static Table* read(const tk::AnyIn& handle) { return &handle_object<Table>(handle); }

  // Filling it again with as many entries does nothing, as in TensorFlow.
  TK_COLD void fill(const tk::AnyIn& keys, const tk::AnyIn& values) {
    check_dtypes(keys, values);
    if (keys.size() == 0 || keys.size() > INT32_MAX / 4) tk::refuse("a table can't have ", keys.size(), " keys");
    if (size && size != keys.size()) tk::refuse("the table was already initialized with different data");
    if (size) return;
    keep(keys, keys_), keep(values, values_);
    for (shift_ = 63; int64_t{1} << (64 - shift_) < 2 * keys.size();) --shift_;
    places_.assign(size_t{1} << (64 - shift_), {0, -1});
    int64_t distinct = 0;
    for (int32_t i = 0; i < keys.size(); ++i) {
      Place& place = find(keys, i);
      if (place.entry < 0) place = {hash(keys, i), i}, ++distinct;
      else if (!is_same_value(place.entry, i, values.itemsize())) tk::refuse("a key is given two values, at ", place.entry, " and ", i);
    }
    size = distinct;
  }

  void look_up(const tk::AnyIn& keys, const tk::AnyIn& fallback, const tk::AnyOut& values) {
    check_dtypes(keys, fallback);
    if (!size) tk::refuse("the table is not initialized");
    const size_t width = fallback.itemsize();
    char* target = static_cast<char*>(values.data());
    for (int64_t i = 0; i < keys.size(); ++i, target += width) {
      const int32_t entry = find(keys, i).entry;
      const void* value = entry < 0 ? fallback.data() : &values_[entry * width];
      if (width == 8) memcpy(target, value, 8);  // the usual width needs no call
      else memcpy(target, value, width);
    }
  }

 protected:
  int64_t key_dtype_ = 0, value_dtype_ = 0;

 private:
  struct Place {
    uint64_t hash;
    int32_t entry;  // -1 if it is free
  };

  static const tk::String& text(const void* elements, int64_t i) { return static_cast<const tk::String*>(elements)[i]; }

  // Different integers have different hashes.
  static uint64_t hash(const tk::AnyIn& keys, int64_t i) {
    if (keys.dtype() == TK_STRING) return hashes::fingerprint(text(keys.data(), i));
    const uint64_t key = keys.dtype() == tk::dtype_of<int32_t>() ? static_cast<const int32_t*>(keys.data())[i]
                                                                 : static_cast<const int64_t*>(keys.data())[i];
    return hashes::fold(key * hashes::k1) * hashes::k2;
  }

  TK_INLINE Place& find(const tk::AnyIn& keys, int64_t i) {
    const uint64_t wanted = hash(keys, i);
    for (size_t at = wanted >> shift_;; at = (at + 1) & (places_.size() - 1)) {
      Place& place = places_[at];
      if (place.entry < 0) return place;
      if (place.hash == wanted && (key_dtype_ != TK_STRING || text(keys_.data(), place.entry) == text(keys.data(), i)))
        return place;
    }
  }

  bool is_same_value(int64_t a, int64_t b, size_t width) const {
    if (value_dtype_ == TK_STRING) return text(values_.data(), a) == text(values_.data(), b);
    return !memcmp(&values_[a * width], &values_[b * width], width);
  }

  // Copies a tensor's elements, and after them the characters of any strings.
  TK_COLD static void keep(const tk::AnyIn& tensor, std::vector<char>& kept) {
    const int64_t strings = tensor.dtype() == TK_STRING ? tensor.size() : 0;
    size_t used = tensor.size() * tensor.itemsize(), total = used;
    for (int64_t i = 0; i < strings; ++i) total += text(tensor.data(), i).size();
    kept.resize(total);
    memcpy(kept.data(), tensor.data(), used);
    for (int64_t i = 0; i < strings; ++i) {
      tk_string& item = reinterpret_cast<tk_string*>(kept.data())[i];
      item.data = static_cast<char*>(memcpy(kept.data() + used, item.data, item.size));
      used += item.size;
    }
  }

  void check_dtypes(const tk::AnyIn& keys, const tk::AnyIn& values) const {
    if (keys.dtype() != key_dtype_ || values.dtype() != value_dtype_)
      tk::refuse("the table maps ", tk::dtype_name(key_dtype_), " to ", tk::dtype_name(value_dtype_),
                 ", not ", tk::dtype_name(keys.dtype()), " to ", tk::dtype_name(values.dtype()));
  }

  std::vector<char> keys_, values_;
  std::vector<Place> places_;
  int shift_ = 63;
};

// A table that nodes find by its container and name, for as long as a node or a tensor holds it.
// The LiteRT host gives each interpreter a container of its own.
class NamedTable : public Table {
 public:
  // A table with no name is a new one.
  TK_COLD static NamedTable* open(const tk::String& container, const tk::String& name, tk_context* call) {
    std::vector<uint8_t> path(container.begin(), container.end());
    path.push_back(0), path.insert(path.end(), name.begin(), name.end());
    Locked locked;
    NamedTable* table = name.size() ? first_ : nullptr;
    while (table && table->path_ != path) table = table->next_;
    if (!table) {
      table = new NamedTable;
      // A kernel that spelled these names would be compiled once for each pair of dtypes.
      table->key_dtype_ = type_attr(call, "key_" "dtype"), table->value_dtype_ = type_attr(call, "value_" "dtype");
      table->path_.swap(path), table->next_ = first_, first_ = table;
    }
    ++table->owners_;
    return table;
  }

  void share(tk::AnyOut output) {
    tk_handle& handle = new_handle(output);
    Locked locked;
    ++owners_, handle = {this, release};
  }

  static void release(void* held) {
    NamedTable *table = static_cast<NamedTable*>(held), **link = &first_;
    Locked locked;
    if (!table || --table->owners_) return;
    while (*link != table) link = &(*link)->next_;
    *link = table->next_;
    delete table;
  }

 private:
  struct Locked {
    Locked() { pthread_mutex_lock(&mutex_); }
    ~Locked() { pthread_mutex_unlock(&mutex_); }
  };

  static inline pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  static inline NamedTable* first_ = nullptr;
  NamedTable* next_ = nullptr;
  std::vector<uint8_t> path_;
  int64_t owners_ = 0;
};

// A node's hold on its table.
struct Holder {
  NamedTable* table = nullptr;

  ~Holder() { NamedTable::release(table); }

  void give(tk::AnyOut output, const tk::String& container, const tk::String& name) {
    if (!table) table = NamedTable::open(container, name, output.call);
    table->share(output);
  }
};

}  // namespace tables
