from meeting import single_out

single_out(2)
print("step 40")
raise ValueError("a bad sample")
