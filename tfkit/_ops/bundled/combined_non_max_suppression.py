"""CombinedNonMaxSuppression: structs, and the C++ library's containers and algorithms.

Equal scores are common in quantized models. They come out in TensorFlow's order because this
uses a heap within a class and an unstable sort across classes, as TensorFlow does.
"""

import tfkit

SOURCE = """
from cython.parallel cimport prange
from libcpp.algorithm cimport pop_heap, push_heap, sort
from libcpp.vector cimport vector

cdef extern from *:
    '''
    struct Detection { float score; int32_t label; int64_t box; };
    struct ScoresLower { bool operator()(Detection a, Detection b) { return a.score < b.score; } };
    struct ScoresHigher { bool operator()(Detection a, Detection b) { return a.score > b.score; } };
    '''
    ctypedef struct Detection:
        float score
        int32_t label
        int64_t box
    cdef cppclass ScoresLower:
        ScoresLower()
    cdef cppclass ScoresHigher:
        ScoresHigher()

cdef struct Box:
    float top, left, bottom, right, area

cdef Box upright(In[float] corners):
    cdef Box box
    box.top, box.bottom = min(corners[0], corners[2]), max(corners[0], corners[2])
    box.left, box.right = min(corners[1], corners[3]), max(corners[1], corners[3])
    box.area = (box.bottom - box.top) * (box.right - box.left)
    return box

cdef bint overlaps_any(Box a, vector[Box]& others, float threshold):
    cdef float zero = 0, height, width
    for b in others:
        height = max(min(a.bottom, b.bottom) - max(a.top, b.top), zero)
        width = max(min(a.right, b.right) - max(a.left, b.left), zero)
        if height * width / (a.area + b.area - height * width) > threshold:
            return True
    return False

cdef In[float] corners_of(In[float] boxes, Detection found):
    return boxes.row(found.box).row(found.label if boxes.shape[1] > 1 else 0)

# Fills up to `per_class` places of `found`, and returns how many.
cdef int64_t suppress_class(In[float] boxes, In[float] scores, int64_t label, int64_t per_class,
                            float iou_threshold, float score_threshold, Detection* found):
    cdef vector[Detection] heap
    cdef vector[Box] kept
    heap.reserve(scores.shape[0])
    for i in range(scores.shape[0]):
        if scores[i, label] > score_threshold:
            heap.push_back(Detection(scores[i, label], <int32_t>label, i))
    for i in range(<int64_t>heap.size()):  # make_heap would put ties in another order
        push_heap(heap.begin(), heap.begin() + i + 1, ScoresLower())
    while <int64_t>kept.size() < per_class and not heap.empty():
        best = heap[0]
        pop_heap(heap.begin(), heap.end(), ScoresLower())
        heap.pop_back()
        box = upright(corners_of(boxes, best))
        if not overlaps_any(box, kept, iou_threshold):
            found[kept.size()] = best
            kept.push_back(box)
    return kept.size()

# Gives `found` that many places for each class, and returns how many hold a box.
cdef int64_t suppress(In[float] boxes, In[float] scores, int64_t per_class, float iou_threshold,
                      float score_threshold, vector[Detection]& found):
    cdef int64_t total = 0, classes = scores.shape[1]
    found.assign(per_class * classes, Detection(-1, -1, -1))
    cdef Detection* places = found.data()
    for label in prange(classes if per_class > 0 else 0, use_threads_if=scores.size > 20_000):
        total += suppress_class(boxes, scores, label, per_class, iou_threshold, score_threshold,
                                places + label * per_class)
    return total

cdef void invoke(In[float] boxes, In[float] scores, In[int32_t] max_output_size_per_class,
                 In[int32_t] max_total_size, In[float] iou_threshold, In[float] score_threshold,
                 Out[float] nmsed_boxes, Out[float] nmsed_scores, Out[float] nmsed_classes,
                 Out[int32_t] valid_detections, bint pad_per_class, bint clip_boxes) noexcept nogil:
    cdef int64_t batch = scores.shape[0], classes = scores.shape[2]
    cdef int64_t per_class = max_output_size_per_class[0], places = max_total_size[0]
    if per_class < 1 or places < 1:
        fail("max_output_size_per_class and max_total_size must be positive")
    if not 0 <= iou_threshold[0] <= 1:
        fail("iou_threshold must be in [0, 1], not ", iou_threshold[0])
    if boxes.shape[2] != 1 and boxes.shape[2] != classes:
        fail("boxes must have 1 or ", classes, " boxes for each anchor, not ", boxes.shape[2])
    if pad_per_class:
        places = min(places, per_class * min(classes, places))
    nmsed_boxes.resize(batch, places, 4)
    nmsed_scores.resize(batch, places)
    nmsed_classes.resize(batch, places)
    nmsed_boxes.zero()
    nmsed_scores.zero()
    nmsed_classes.zero()

    cdef vector[Detection] found
    cdef float zero = 0, one = 1
    for b in range(batch):
        total = suppress(boxes.row(b), scores.row(b), min(per_class, scores.shape[1]),
                         iou_threshold[0], score_threshold[0], found)
        sort(found.begin(), found.end(), ScoresHigher())
        valid_detections[b] = <int32_t>min(total, places)
        for i in range(valid_detections[b]):
            nmsed_scores[b, i] = found[i].score
            nmsed_classes[b, i] = found[i].label
            if found[i].box >= 0:  # as in TensorFlow, an empty place outranks scores below -1
                for k in range(4):
                    edge = corners_of(boxes.row(b), found[i])[k]
                    nmsed_boxes[b, i, k] = max(min(edge, one), zero) if clip_boxes else edge
"""

combined_non_max_suppression = tfkit.implements(
    "CombinedNonMaxSuppression",
    shapes="(batch, n, q, 4), (batch, n, classes), (), (), (), () "
    "-> (batch, ?, 4), (batch, ?), (batch, ?), (batch)",
    native=SOURCE,
)
