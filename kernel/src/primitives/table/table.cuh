// A hash table that finds equal items. It keeps no keys: a slot names the least item that has
// claimed it, and the caller compares with that. The twin of table/mod.rs.

constexpr u32 NO_ITEM = 0xffffffff;

inline __device__ u64 scrambled(u64 bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

inline __device__ u32 first_probe(const ItemTable& table, u64 key) {
    return __umulhi(scrambled(key) >> 32, table.len);
}

inline __device__ u32 next_probe(const ItemTable& table, u32 at) {
    return at + 1 == table.len ? 0 : at + 1;
}

inline __device__ u32 owner_of(const ItemSlot& slot) { return ~slot.not_owner; }

// Counts `item` in the slot of those that `is_equal(other)`, and gives that slot's place.
template <class IsEqual>
__device__ u32 claim(const ItemTable& table, u64 key, u32 item, IsEqual is_equal) {
    for (u32 at = first_probe(table, key);; at = next_probe(table, at)) {
        ItemSlot& slot = table.slots[at];
        const u32 owner = ~atomicCAS(&slot.not_owner, 0, ~item);
        if (owner != NO_ITEM && !is_equal(owner)) continue;
        if (owner != NO_ITEM && item < owner) atomicMax(&slot.not_owner, ~item);
        atomicAdd(&slot.count, 1);
        return at;
    }
}

// Once all have claimed their slots: the least item that `is_equal`, or NO_ITEM.
template <class IsEqual>
__device__ u32 find_owner(const ItemTable& table, u64 key, IsEqual is_equal) {
    for (u32 at = first_probe(table, key);; at = next_probe(table, at)) {
        const u32 owner = owner_of(table.slots[at]);
        if (owner == NO_ITEM || is_equal(owner)) return owner;
    }
}
