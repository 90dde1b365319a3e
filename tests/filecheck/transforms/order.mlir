// RUN: tile-opt %s -p 'tile-set-target{target=sm_80},tile-simplify,tile-simplify' | filecheck %s
// RUN: tile-opt %s -p 'tile-set-target{target=sm_80},tile-set-target{target=sm_80}' | filecheck %s --check-prefix=SAME
// RUN: not tile-opt %s -p 'tile-set-target{target=sm_70}' 2>&1 | filecheck %s --check-prefix=UNKNOWN
// RUN: not tile-opt %s -p 'tile-set-target{target=sm_80}' --target=dav-2201 2>&1 | filecheck %s --check-prefix=OTHER
// RUN: not tile-opt %s -p tile-simplify 2>&1 | filecheck %s --check-prefix=NONE
// RUN: not tile-opt %s -p 'tile-set-target{target=sm_80},tile-place' 2>&1 | filecheck %s --check-prefix=PLACE
// RUN: not tile-opt %s -p 'tile-set-target{target=sm_80},tile-infer-layout' 2>&1 | filecheck %s --check-prefix=LAYOUT
// RUN: not tile-opt %s -p 'tile-set-target{target=sm_80},tile-schedule' 2>&1 | filecheck %s --check-prefix=SCHEDULE
// RUN: not tile-opt %s -p 'tile-set-target{target=sm_80},tile-pipeline' 2>&1 | filecheck %s --check-prefix=PIPELINE
// RUN: not tile-opt %s -p 'tile-set-target{target=sm_80},tile-plan-memory' 2>&1 | filecheck %s --check-prefix=PLAN
// RUN: not tile-opt %s -p 'tile-set-target{target=sm_80},tile-insert-sync' 2>&1 | filecheck %s --check-prefix=SYNC
// RUN: not tile-opt %s -p 'tile-set-target{target=sm_80},tile-peel' 2>&1 | filecheck %s --check-prefix=PEEL
// RUN: not tile-opt %s -p 'tile-set-target{target=sm_80},tile-partition' 2>&1 | filecheck %s --check-prefix=PARTITION

// A pass is recorded once, however often it is asked for.
// CHECK: module attributes {tile.target = "sm_80", tile.passed = "tile-simplify"}
// SAME: module attributes {tile.target = "sm_80"}
// UNKNOWN: error: unknown target 'sm_70'; the targets are sm_80, {{.*}}dav-2201
// OTHER: error: the module is already being compiled for dav-2201, not sm_80
// NONE: error: the module has no target; run tile-set-target{target=...} first
func.func @f(%Y: memref<?xf32>, %x: f32, %n: index) {
  // PLACE: error: tile-place must run after tile-split-live-ranges; --print-pipeline shows the order
  // PLACE-NEXT: tile.launch
  // LAYOUT: error: tile-infer-layout must run after tile-place
  // SCHEDULE: error: tile-schedule must run after tile-infer-layout
  // PIPELINE: error: tile-pipeline must run after tile-schedule
  // PLAN: error: tile-plan-memory must run after tile-pipeline
  // SYNC: error: tile-insert-sync must run after tile-plan-memory
  // PEEL: error: tile-peel must run after tile-insert-sync
  // PARTITION: error: tile-partition must run after tile-insert-sync
  tile.launch (%block) in (%n) {
    tile.store %x, %Y[%block] : memref<?xf32>
  }
  return
}
