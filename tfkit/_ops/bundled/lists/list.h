// A tensor list. LiteRT keeps old values of a loop's variables around, so a write must leave the
// list that it was given as it is. The items are therefore the leaves of a wide tree: a write
// copies the few nodes above one leaf, and shares the rest.
namespace lists {

#define LISTS_APART __attribute__((noinline))

// A shape in which -1 stands for an unknown size or rank.
class Partial {
 public:
  Partial() = default;

  LISTS_APART explicit Partial(const tk::AnyIn& sizes) {
    auto size = [&](int64_t k) {
      return sizes.itemsize() == 4 ? static_cast<const int32_t*>(sizes.data())[k]
                                   : static_cast<const int64_t*>(sizes.data())[k];
    };
    if (sizes.ndim() == 0 && size(0) == -1) return;
    if (sizes.ndim() != 1 || sizes.size() >= TK_MAX_RANK)
      tk::refuse("element_shape must be -1, or a vector of fewer than 32 sizes");
    for (rank_ = 0; rank_ < sizes.size(); ++rank_)
      if ((dims_[rank_] = size(rank_)) < -1) tk::refuse("element_shape has a size below -1");
  }

  tk::Shape shape() const { return {dims_, rank_}; }

  bool is_known() const {
    for (int k = 0; k < rank_; ++k)
      if (dims_[k] < 0) return false;
    return rank_ >= 0;
  }

  // Learns what `other` knows, and fails if the two disagree.
  LISTS_APART void merge(tk::Shape other) {
    if (other.rank < 0) return;
    if (rank_ < 0) memset(dims_, -1, sizeof dims_), rank_ = other.rank;
    bool fits = rank_ == other.rank;
    for (int k = 0; fits && k < rank_; ++k)
      fits = dims_[k] < 0 || other.get(k) < 0 || dims_[k] == other.get(k);
    if (!fits) {
      char ours[400], theirs[400];
      tk::refuse("the shape ", write(other, theirs), " is incompatible with ", write(shape(), ours),
                 ", that of the list's elements");
    }
    for (int k = 0; k < rank_; ++k)
      if (dims_[k] < 0) dims_[k] = other.get(k);
  }

  void check(tk::Shape other) const { Partial(*this).merge(other); }

 private:
  TK_COLD static const char* write(tk::Shape shape, char (&text)[400]) {
    size_t used = 1;
    for (int k = 0; k < shape.rank && used < sizeof text - 32; ++k)
      used += __builtin_sprintf(text + used, k ? ", %lld" : "%lld", (long long)shape.get(k));
    text[0] = '[', text[used] = ']', text[used + 1] = 0;
    return text;
  }

  int rank_ = -1;
  int64_t dims_[TK_MAX_RANK] = {};
};

// A list belongs to one interpreter, which runs on one thread at a time.
struct Shared {
  int64_t owners;
};

// Followed in memory by its sizes, its elements, and the characters of any strings.
struct Item : Shared {
  int64_t rank, size;

  int64_t* dims() const { return reinterpret_cast<int64_t*>(const_cast<Item*>(this) + 1); }
  char* data() const { return reinterpret_cast<char*>(dims() + rank); }
  tk::Shape shape() const { return {dims(), int32_t(rank)}; }
};

// Writes `size` elements of an output, from `start` on. An item that was never set gives zeros.
inline void copy(const Item* item, const tk::AnyOut& output, int64_t start, int64_t size) {
  char* target = static_cast<char*>(output.data()) + start * output.itemsize();
  if (size && item) memcpy(target, item->data(), size * output.itemsize());
  else if (size && output.dtype() != TK_STRING) memset(target, 0, size * output.itemsize());
}

class Tree {
 public:
  Tree() = default;
  Tree(const Tree& other) { *this = other; }
  ~Tree() { release(root_, height_); }

  Tree& operator=(const Tree& other) {
    if (other.root_) ++other.root_->owners;
    release(root_, height_);
    root_ = other.root_, height_ = other.height_;
    return *this;
  }

  const Item* find(int64_t index) const {
    Shared* node = index >> kBits * height_ ? nullptr : root_;
    for (int height = height_; node && height; --height) node = child(node, height, index);
    return static_cast<Item*>(node);
  }

  // Makes room for an item of that many bytes.
  LISTS_APART Item* replace(int64_t index, uint64_t bytes) {
    for (; index >> kBits * height_; ++height_) {
      Shared* above = nullptr;
      own(above)->children[0] = root_;
      root_ = above;
    }
    Shared** place = &root_;
    for (int height = height_; height; --height) place = &child(own(*place), height, index);
    Shared* item = allocate(bytes);
    release(*place, 0);
    return static_cast<Item*>(*place = item);
  }

  void drop_from(int64_t index) {
    if (index >> kBits * height_) return;
    Shared** place = &root_;
    for (int height = height_; *place && height; --height) {
      Branch* branch = own(*place);
      place = &child(branch, height, index);
      for (Shared** later = place + 1; later < branch->children + kWidth; ++later)
        release(*later, height - 1);
    }
    release(*place, 0);
  }

 private:
  static constexpr int kBits = 4, kWidth = 1 << kBits;

  struct Branch : Shared {
    Shared* children[kWidth];
  };

  static Shared*& child(Shared* node, int height, int64_t index) {
    return static_cast<Branch*>(node)->children[(index >> kBits * (height - 1)) & (kWidth - 1)];
  }

  static Shared* allocate(uint64_t bytes) {
    auto* node = static_cast<Shared*>(bytes == size_t(bytes) ? malloc(bytes) : nullptr);
    if (!node) throw std::bad_alloc();
    node->owners = 1;
    return node;
  }

  // Gives this tree a branch at that place which no other tree sees.
  LISTS_APART static Branch* own(Shared*& place) {
    Branch* old = static_cast<Branch*>(place);
    if (old && old->owners == 1) return old;
    Branch* branch = static_cast<Branch*>(place = allocate(sizeof(Branch)));
    for (int k = 0; k < kWidth; ++k)
      if ((branch->children[k] = old ? old->children[k] : nullptr)) ++old->children[k]->owners;
    if (old) --old->owners;
    return branch;
  }

  LISTS_APART static void release(Shared*& place, int height) {
    if (place && !--place->owners) {
      if (height)
        for (Shared*& below : static_cast<Branch*>(place)->children) release(below, height - 1);
      free(place);
    }
    place = nullptr;
  }

  Shared* root_ = nullptr;
  int height_ = 0;
};

class List {
 public:
  static constexpr uint64_t kTag = 0x317473696c6b74;  // "tklist1"
  static constexpr const char* kName = "list";

  uint64_t tag = kTag;
  int64_t size = 0, limit = -1;
  Partial element;

  // An empty list, in a new output.
  static List* make(tk::AnyOut output, const tk::AnyIn& element_shape) {
    List list;
    list.dtype_ = declared_dtype(output.call), list.element = Partial(element_shape);
    return list.copy_to(output);
  }

  LISTS_APART static const List* read(const tk::AnyIn& input) {
    const List& list = handle_object<List>(input);
    if (int64_t dtype = declared_dtype(input.call); dtype && dtype != list.dtype_)
      tk::refuse("the node is for ", tk::dtype_name(dtype), " elements, and the list holds ",
                 tk::dtype_name(list.dtype_));
    return &list;
  }

  // The copy may be changed until the call ends.
  LISTS_APART List* copy_to(tk::AnyOut output) const {
    tk_handle& handle = new_handle(output);
    handle = {new List(*this), [](void* list) { delete static_cast<List*>(list); }};
    return static_cast<List*>(handle.object);
  }

  // Null for an item that was never set.
  const Item* at(int64_t index) const {
    check_index(index);
    return items_.find(index);
  }

  void resize(int64_t count) {
    if (count < 0 || count > INT32_MAX) tk::refuse("a list can't have ", count, " elements");
    if (count < size) items_.drop_from(count);
    size = count;
  }

  // Sets an item to a tensor's elements from `start` on.
  LISTS_APART void set(int64_t index, const tk::AnyIn& tensor, int64_t start, tk::Shape shape) {
    check_index(index);
    const int64_t count = shape.rank ? shape.first * shape.size_from(1) : 1;
    const char* values = static_cast<const char*>(tensor.data()) + start * tensor.itemsize();
    const int64_t bytes = count * tensor.itemsize(), strings = dtype_ == TK_STRING ? count : 0;
    uint64_t total = sizeof(Item) + shape.rank * sizeof(int64_t) + bytes;
    for (int64_t i = 0; i < strings; ++i) total += reinterpret_cast<const tk_string*>(values)[i].size;
    Item* item = items_.replace(index, total);
    item->rank = shape.rank, item->size = count;
    for (int k = 0; k < shape.rank; ++k) item->dims()[k] = shape.get(k);
    if (bytes) memcpy(item->data(), values, bytes);
    char* characters = item->data() + bytes;
    for (int64_t i = 0; i < strings; ++i) {
      tk_string& text = reinterpret_cast<tk_string*>(item->data())[i];
      text.data = static_cast<char*>(memcpy(characters, text.data, text.size));
      characters += text.size;
    }
  }

 private:
  // A kernel that spelled this attr's name would be compiled once for each dtype.
  static int64_t declared_dtype(tk_context* call) { return type_attr(call, "element_" "dtype"); }

  void check_index(int64_t index) const {
    if (index < 0 || index >= size)
      tk::refuse("index ", index, " is out of range for a list with ", size, " elements");
  }

  int64_t dtype_ = 0;
  Tree items_;
};

}  // namespace lists
