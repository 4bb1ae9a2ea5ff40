// Finished sessions stay in a map. The cure is for the class that the histogram names.
import java.util.HashMap;

public class Sessions {
    public static void main(String[] arguments) throws Exception {
        var open = new HashMap<Integer, long[]>();
        long total = 0;
        for (int number = 0; number < 2000; number++) {
            open.put(number, new long[9_000]);
            total += open.get(number).length + new byte[200_000].length;
            if (arguments.length > 0) open.remove(number);
            Thread.sleep(10);
        }
        System.out.println(total);
    }
}
