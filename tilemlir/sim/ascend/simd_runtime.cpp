// Runs a SIMD vector function on a copy of UB, checks the order of its own accesses, and tells the model what it touched.
//
// A load always takes a whole register, so it often takes bytes that it has no right to, in lanes that are then masked
// off. Such bytes become fatal junk, which is an error only if it is stored. That a store may overtake a load is known
// only once the load has been used, so then the function runs a second time with those bytes as fatal junk.
#include "model/simd_runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "model/simd_moves.h"

namespace tilemlir_model::simd {
namespace {

constexpr int64_t kUbBytes = 256 << 10, kPage = 8 << 10;
constexpr uint32_t kMostInstructions = 1 << 22, kMostStories = 1 << 22, kUnwritten = 0x1FF00;
constexpr size_t kStreams = 4, kOffsets = 8;

// Every build of a new cache would pay a second for <vector> and <algorithm>.
template <typename T> struct List {
    T* items;
    size_t size, room;

    T& add(const T& item) {
        if (size == room) items = static_cast<T*>(realloc(static_cast<void*>(items), (room = 2 * room + 4) * sizeof(T)));
        return items[size++] = item;
    }
    T& operator[](size_t index) const { return items[index]; }
    T* begin() const { return items; }
    T* end() const { return items + size; }
    template <int64_t (*key)(const T&)> void sort() {
        if (size) qsort(items, size, sizeof(T), [](const void* a, const void* b) {
            int64_t first = key(*static_cast<const T*>(a)), second = key(*static_cast<const T*>(b));
            return (first > second) - (first < second);
        });
    }
};

// All stores and all loads with a lower number than these are complete.
struct Knowledge {
    uint32_t stores, loads;
    void learn(Knowledge other) { stores = worse(stores, other.stores), loads = worse(loads, other.loads); }
};

struct Instruction {
    Site site;
    uint32_t sources[4];
    Knowledge knows;
    uint32_t data;         // For a load or store, the maker of what its register held.
    uint32_t first_store;  // The first store that depends on it.
    uint32_t seen_by;      // The last store whose search came here.
};

struct Story {
    const char* text;
    Site site, other;
    int64_t address;
    uint32_t cell;  // The model's cell for it, once asked for.
};

struct Range {
    int64_t start, end;
};

// What one call in the source touches through one tensor.
struct Record {
    Site site;
    bool storing;
    int64_t low, high;
    List<Range> ranges;
};

struct Reader {
    uint32_t load, bytes;
};

struct Overtaking {
    uint32_t load, block, bytes;
    Site store;
};

struct Lifetime {
    Site site;
    Scarce kind;
    bool is_open;
    size_t first, last;
};

bool running, by_trait, second_run;
int entries;
int64_t usable;
List<Instruction> instructions;
List<Story> stories;
List<Record> records;
List<Overtaking> overtakings;
size_t next_overtaking;
List<Lifetime> lifetimes;
Knowledge of_next_load, of_next_store, of_past_loads;

uint32_t before[kUbBytes], after[kUbBytes], last_store[kUbBytes];
List<Reader> readers[kUbBytes / kBlock];
bool fetched[kUbBytes / kPage], touched[kUbBytes / kPage];

[[noreturn]] void report(Site site, const char* problem, int64_t address, const Story* origin = nullptr, Site other = {}) {
    {
        Call call("simd_problem", site.name, site.line);
        call.text("problem", problem) TILEMLIR_FIELD(address);
        if (origin) call.text("first_name", origin->site.name)("first_line", origin->site.line.number);
        if (other.name) call.text("other_name", other.name)("other_line", other.line.number);
    }
    answer();  // The model ends this process.
    _exit(1);
}

uint32_t tell(uint32_t flags, const Story& story) {
    if (stories.size < kMostStories) stories.add(story);
    return flags | (stories.size - 1) << 8;
}

uint32_t harmless_junk(Site site, const char* text, int64_t address) {
    for (size_t index = stories.size, tries = 64; index-- && tries--;) {
        const Story& story = stories[index];
        if (story.text == text && story.site.line.number == site.line.number) return kOwn | index << 8;
    }
    return tell(kOwn, {text, site, {}, address});
}

Story& story_of(uint32_t word) { return stories[(word & ~(kOwn | kFatal)) >> 8]; }

[[noreturn]] void report_fatal(Site site, uint32_t word) {
    const Story& story = story_of(word);
    report(site, story.text, story.address, &story, story.other);
}

uint32_t cell_for_model(uint32_t word) {
    Story& story = story_of(word);
    if (!story.cell) {
        Call("simd_junk", story.site.name, story.site.line).text("story", story.text)("address", story.address);
        story.cell = answer();
    }
    return story.cell;
}

void fetch(int64_t start, int64_t end) {
    for (int64_t page = start / kPage; page * kPage < end; ++page) {
        touched[page] = true;
        if (fetched[page]) continue;
        Call("simd_fetch", "", {0})("address", page * kPage)("size", kPage);
        receive_bytes(before + page * kPage, kPage * sizeof *before);
        fetched[page] = true;
    }
}

// Calls visit(block, bits) with a bit for each byte of the block that lies in the range.
template <typename Visit> void for_blocks(int64_t start, int64_t end, Visit visit) {
    for (int64_t at = start, next; at < end; at = next) {
        next = at - at % kBlock + kBlock < end ? at - at % kBlock + kBlock : end;
        visit(uint32_t(at / kBlock), uint32_t(((uint64_t(1) << (next - at)) - 1) << at % kBlock));
    }
}

void note(int record, int64_t start, int64_t end) {
    List<Range>& ranges = records[record].ranges;
    Range* last = ranges.size ? &ranges[ranges.size - 1] : nullptr;
    if (last && last->start <= start && start <= last->end) last->end = end > last->end ? end : last->end;
    else ranges.add({start, end});
}

// Visits what `number` depends on through registers, as far as `enter` lets it.
template <typename Enter> void search(uint32_t number, Enter enter) {
    static List<uint32_t> pending;
    for (pending.add(number); pending.size;)
        for (uint32_t source : instructions[pending[--pending.size]].sources)
            if (source && enter(source)) pending.add(source);
}

bool load_precedes(uint32_t load, uint32_t store) {
    static uint32_t searched_from;
    Instruction &first = instructions[load], &second = instructions[store];
    if (load < second.knows.loads || first.first_store == store) return true;
    if (!first.first_store) return false;
    if (first.first_store < second.knows.stores) return true;
    if (second.seen_by != store || load < searched_from) {
        for (uint32_t number = searched_from; second.seen_by == store && number < store; ++number)
            instructions[number].seen_by = 0;
        second.seen_by = store, searched_from = load;
        search(store, [=](uint32_t source) {
            if (source < load || instructions[source].seen_by == store) return false;
            return instructions[source].seen_by = store, true;
        });
    }
    return first.seen_by == store;
}

// The manual orders two accesses that use one register. Its samples show that this ends when the register is written.
bool store_precedes(uint32_t store, uint32_t later) {
    const Instruction &first = instructions[store], &second = instructions[later];
    return store < second.knows.stores || (first.data && first.data == second.data);
}

void start_over() {
    for (int64_t page = 0; page < kUbBytes / kPage; ++page) {
        if (!touched[page]) continue;
        memset(last_store + page * kPage, 0, kPage * sizeof *last_store);
        for (int64_t block = 0; block < kPage / kBlock; ++block) readers[page * kPage / kBlock + block].size = 0;
        touched[page] = false;
    }
    for (Record& record : records) free(record.ranges.items);
    instructions.size = stories.size = records.size = lifetimes.size = next_overtaking = entries = 0;
    of_next_load = of_next_store = of_past_loads = {};
    instructions.add({});
    stories.add({"a register that nothing has written, in", {"asc_vf_call", {0}}});
}

void check_lifetimes() {
    size_t busy_until[3][kOffsets] = {};
    for (Lifetime& lifetime : lifetimes) {
        if (lifetime.is_open) refuse(lifetime.site, "no StoreUnAlignPost follows, so the last bytes may never reach UB");
        bool is_offset = lifetime.kind == Scarce::offsets;
        size_t *slots = busy_until[int(lifetime.kind)], slot = 0, most = is_offset ? kOffsets : kStreams;
        while (slot < most && slots[slot] > lifetime.first) ++slot;
        if (slot == most && is_offset) refuse(lifetime.site, "more than %ld address registers are in use", 0, most);
        if (slot == most) refuse(lifetime.site, "more than %ld registers for unaligned access are in use", 0, most);
        slots[slot] = lifetime.last;
    }
}

int64_t by_start(const Range& range) { return range.start; }
int64_t by_width(const Range& range) { return (range.end - range.start) * kUbBytes + range.start; }
int64_t by_load(const Overtaking& overtaking) { return overtaking.load; }

// The checker takes many pieces of one width at a time.
void send(Record& record) {
    static List<int64_t> starts;
    static uint32_t cells[kUbBytes];
    List<Range>& ranges = record.ranges;
    ranges.sort<by_start>();
    size_t kept = 0;
    for (Range range : ranges) {
        if (!kept || ranges[kept - 1].end < range.start) ranges[kept++] = range;
        else if (ranges[kept - 1].end < range.end) ranges[kept - 1].end = range.end;
    }
    ranges.size = kept;
    ranges.sort<by_width>();
    for (size_t index = 0; index < kept;) {
        int64_t width = ranges[index].end - ranges[index].start, count = 0;
        for (starts.size = 0; index < kept && ranges[index].end - ranges[index].start == width; ++index) {
            const uint32_t* stored = after + starts.add(ranges[index].start);
            for (int64_t byte = 0; record.storing && byte < width; ++byte)
                cells[count++] = stored[byte] & kOwn ? cell_for_model(stored[byte]) : stored[byte];
        }
        Call("simd_access", record.site.name, record.site.line)("storing", record.storing)("low", record.low)(
            "high", record.high) TILEMLIR_FIELD(width)("pieces", starts.size);
        send_bytes(starts.items, starts.size * sizeof(int64_t));
        send_bytes(cells, count * sizeof *cells);
    }
}

}  // namespace

Register::Register() : maker(0) { fill(cells, kBytes, kUnwrittenRegister); }

void refuse(Site site, const char* problem, int64_t address, long first, long second) {
    char text[256];
    snprintf(text, sizeof text, problem, first, second);
    report(site, text, address);
}

void refuse_junk(Site site, uint32_t word, const char* what) {
    if (word & kOwn && word & kFatal) report_fatal(site, word);
    uint32_t cell = word & kOwn ? cell_for_model(word) : word;
    Call("simd_problem", site.name, site.line).text("problem", what) TILEMLIR_FIELD(cell);
    answer();
    _exit(1);
}

uint32_t junk(Site site, const char* story) { return harmless_junk(site, story, 0); }
bool saturation_is_by_trait() { return by_trait; }

void enter(Line line) {
    if (!running || entries++) refuse({"a SIMD function", line}, "a __simd_vf__ function runs only through asc_vf_call");
}

uint32_t instruction(Site site, Sources sources) {
    if (!running || !entries) refuse(site, "a Reg call belongs in a __simd_vf__ function");
    if (instructions.size == kMostInstructions)
        refuse(site, "the SIMD function does not end: it has run %ld instructions", 0, kMostInstructions);
    Instruction next = {site};
    int count = 0;
    for (const Register* source : sources) {
        if (!source || source->maker >= instructions.size) continue;
        next.sources[count++] = source->maker;
        next.knows.learn(instructions[source->maker].knows);
    }
    instructions.add(next);
    return instructions.size - 1;
}

void barrier(Site site, bool store_load, bool load_store, bool store_store) {
    uint32_t now = instruction(site, {});
    if (store_load) of_next_load.stores = now;
    if (store_store) of_next_store.stores = now;
    if (load_store) of_next_store.learn({of_past_loads.stores, now});
}

int begin_lifetime(Site site, Scarce kind) {
    lifetimes.add({site, kind, false, instructions.size, instructions.size});
    return lifetimes.size - 1;
}

void extend_lifetime(int lifetime, bool is_open) {
    lifetimes[lifetime].last = instructions.size, lifetimes[lifetime].is_open = is_open;
}

Transfer::Transfer(Site site, const void* pointer, bool storing, Sources sources, const Register* data)
    : site(site), start(reinterpret_cast<int64_t>(pointer)), low(0), high(usable), number(instruction(site, sources)) {
    if (start >> 58 == kTensorMark >> 58) {
        // Adding 2^31 first lets a pointer go below address 0 without changing its tensor.
        int64_t mark = start + (int64_t(1) << 31);
        low = (mark >> 32 & 0x1FFF) * kBlock, high = (mark >> 45 & 0x1FFF) * kBlock, start = int32_t(start);
        if (high > usable) refuse(site, "the pointer's tensor ends at %ld, beyond the %ld usable bytes of UB", 0, high, usable);
    } else if (start < 0 || start > kUbBytes) {
        refuse(site, "the pointer does not point into UB");
    }
    Instruction& self = instructions[number];
    self.data = data ? data->maker : 0;
    self.knows.learn(storing ? of_next_store : of_next_load);
    if (storing) {
        search(number, [=](uint32_t source) {
            if (instructions[source].first_store) return false;
            return instructions[source].first_store = number, true;
        });
    } else {
        of_past_loads.learn(self.knows);
    }
    for (record = records.size; record--;) {
        const Record& old = records[record];
        if (old.site.line.number == site.line.number && old.site.name == site.name && old.low == low && old.high == high)
            return;
    }
    record = records.size;
    records.add({site, storing, low, high});
}

void Transfer::read(int64_t address, uint32_t* cells, int count) const {
    if (address < 0 || address + count > kUbBytes)
        refuse(site, "out-of-range access: the call reads bytes %ld to %ld of UB", 0, address, address + count - 1);
    int64_t first = address < low ? low : address, end = address + count < high ? address + count : high;
    if (first != address || end != address + count) {
        const char* text = "out-of-range access: a load runs outside its tensor, at {place}, in lanes that are used";
        fill(cells, count, tell(kOwn | kFatal, {text, site, {}, first == address && address < high ? high : address}));
    }
    if (first >= end) return;
    fetch(first, end);
    note(record, first, end);
    cells -= address;
    uint32_t unwritten = 0, store = 0, hazard = 0;
    for (int64_t at = first; at < end; ++at) {
        if (!last_store[at]) {
            if (before[at] == kUnwritten && !unwritten)
                unwritten = harmless_junk(site, "a read of unwritten memory in {place} by", at);
            cells[at] = before[at] == kUnwritten ? unwritten : before[at];
            continue;
        }
        if (last_store[at] != store) {
            store = last_store[at];
            const char* text = "missing LocalMemBar<VEC_STORE, VEC_LOAD> on {place}: a load may overtake a store";
            hazard = store_precedes(store, number) ? 0 : tell(kOwn | kFatal, {text, site, instructions[store].site, at});
        }
        cells[at] = hazard ? hazard : after[at];
    }
    if (!second_run) {
        for_blocks(first, end, [=](uint32_t block, uint32_t bytes) { readers[block].add({number, bytes}); });
        return;
    }
    while (next_overtaking < overtakings.size && overtakings[next_overtaking].load < number) ++next_overtaking;
    for (size_t index = next_overtaking; index < overtakings.size && overtakings[index].load == number; ++index) {
        const Overtaking& late = overtakings[index];
        const char* text = "missing LocalMemBar<VEC_LOAD, VEC_STORE> on {place}: a store may overtake a load";
        uint32_t word = 0;
        for (int64_t byte = 0, at = late.block * kBlock; byte < kBlock; ++byte, ++at) {
            if (!(late.bytes >> byte & 1) || at < first || at >= end) continue;
            cells[at] = word = word ? word : tell(kOwn | kFatal, {text, site, late.store, at});
        }
    }
}

void Transfer::write(int64_t address, const uint32_t* cells, int count) const {
    int64_t end = address + count;
    if (!count) return;
    if (address < low || end > high) {
        char text[160];
        snprintf(text, sizeof text, "out-of-range access: {place} begins a tensor of %ld bytes, but the call writes its "
                 "bytes %ld to %ld", long(high - low), long(address - low), long(end - low - 1));
        report(site, text, low);
    }
    for (int64_t at = address; at < end; ++at) {
        if (cells[at - address] >= (kOwn | kFatal)) report_fatal(site, cells[at - address]);
        uint32_t store = last_store[at];
        if (store == number) refuse(site, "the call writes {place} twice", at);
        if (store && !store_precedes(store, number))
            report(site, "missing LocalMemBar<VEC_STORE, VEC_STORE> on {place}: one store may overtake another", at,
                   nullptr, instructions[store].site);
        last_store[at] = number;
    }
    copy(after + address, cells, count);
    touched[address / kPage] = touched[(end - 1) / kPage] = true;
    note(record, address, end);
    // A later store to these bytes must follow this one, so it need not be compared with the same loads.
    for_blocks(address, end, [=](uint32_t block, uint32_t bytes) {
        List<Reader>& list = readers[block];
        size_t kept = 0;
        for (Reader reader : list) {
            if (reader.bytes & bytes && !load_precedes(reader.load, number))
                overtakings.add({reader.load, block, reader.bytes & bytes, site});
            if (reader.bytes &= ~bytes) list[kept++] = reader;
        }
        list.size = kept;
    });
}

void Function::issue(Line line) {
    if (running) refuse({"asc_vf_call", line}, "a SIMD function cannot use asc_vf_call");
    Call("simd", "asc_vf_call", line)("closure", reinterpret_cast<int64_t>(static_cast<Deferred*>(this)));
    yield();
}

void Function::run() {
    usable = answer(), by_trait = answer();
    memset(fetched, 0, sizeof fetched);
    running = true, second_run = false, overtakings.size = 0;
    start_over();
    body();
    if (!entries) refuse({"asc_vf_call", {0}}, "without a dim3, asc_vf_call takes a __simd_vf__ function");
    check_lifetimes();
    if (overtakings.size) {
        overtakings.sort<by_load>();
        second_run = true;
        start_over();
        body();
    }
    for (Record& record : records) send(record);
    Call("simd_done", "", {0});
    running = false;
}

}  // namespace tilemlir_model::simd
