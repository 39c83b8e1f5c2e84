// Wraps the methods of a browser's GPU objects, as the test driver wraps Vulkan's functions.

/** Makes `object[method]` call `before` with its arguments first, and `after` with its result. */
function wrap(object, method, before, after = () => {}) {
  const real = object[method].bind(object);
  object[method] = (...parameters) => {
    before(...parameters);
    const result = real(...parameters);
    after(result);
    return result;
  };
}

/** Tells `count` the name of each call, and fails each buffer that `admit` refuses. */
export function watch(device, count, admit) {
  const counted = (object, method) => wrap(object, method, () => count(method, 1));
  wrap(device, "createBuffer", (descriptor) => {
    // A buffer with no usage is invalid, and the error arrives as late as one for memory.
    if (!admit(descriptor.size, descriptor.usage)) descriptor.usage = 0;
  });
  counted(device, "createComputePipeline");
  counted(device.queue, "writeBuffer");
  wrap(device.queue, "submit", (commands) => count("submit", commands.length));
  wrap(device, "createCommandEncoder", () => {}, (encoder) => {
    counted(encoder, "copyBufferToBuffer");
    counted(encoder, "clearBuffer");
    wrap(encoder, "beginComputePass", () => {}, (pass) => counted(pass, "dispatchWorkgroups"));
  });
}

/** Sets whether every adapter says that it is a software one. */
export function pose(software) {
  const property = { configurable: true, get: () => software };
  Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", property);
}

/** WebGPU grants no limit below its default, so this makes a device only report no compute. */
export function hideCompute(device) {
  const limits = {};
  for (const name in device.limits) {
    limits[name] = name.startsWith("maxCompute") ? 0 : device.limits[name];
  }
  Object.defineProperty(device, "limits", { value: limits });
}

/** Returns a function that tells how often `object[method]` has been called since. */
export function countCalls(object, method) {
  let calls = 0;
  wrap(object, method, () => calls++);
  return () => calls;
}
