// Saves the tissue map with the image as an overlay, or with a text the density of those nuclei.
//   QuPath script -p project.qpproj --save overlay.groovy --args server=HOST:PORT --args text=lymphocytes
// Its own arguments:
//   text       nuclei whose density to draw, in place of the tissue map
// docs/qupath-scripting.md lists the shared arguments. For Run > Run for project, give them all here.
def arguments = ['text=', 'model=', 'scope=']

def library = new GroovyClassLoader(getClass().classLoader)
library.addClasspath(new File(getProperty('qupath.script.file')).parent)
library.loadClass('slidequery.app.Headless').run('overlay', this, arguments)
